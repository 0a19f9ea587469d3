"""Tells a check that was silenced from one that was satisfied."""
