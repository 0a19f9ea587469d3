"""Observers that are quick enough for a tool call to wait for."""
