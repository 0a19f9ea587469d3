"""Observers that look hours and weeks ahead."""
