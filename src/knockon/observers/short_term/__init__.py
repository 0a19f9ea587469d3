"""Observers that run the project's code."""
