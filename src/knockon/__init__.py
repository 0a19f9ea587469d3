"""Knockon."""
