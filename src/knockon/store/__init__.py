"""The event log and its indexes, over an ordered key-value interface."""
