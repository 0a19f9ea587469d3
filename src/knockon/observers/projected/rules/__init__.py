"""Checks of the operator's rules."""
