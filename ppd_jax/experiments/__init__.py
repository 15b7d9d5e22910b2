"""Work on several runs at once: comparing them, and searching settings."""
