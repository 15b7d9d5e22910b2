"""From a raw log to batches: reading, the event store and splits."""
