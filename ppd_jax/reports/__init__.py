"""A run's HTML page, and users' timelines of drift."""
