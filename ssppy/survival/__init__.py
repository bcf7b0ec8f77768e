"""The Cox model of times to an event."""
