"""Checks that look at a mirror of a snapshot and report what is wrong with it."""
