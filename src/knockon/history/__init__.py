"""Answers questions about the past, for one workspace or a fleet."""
