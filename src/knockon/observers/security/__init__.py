"""Finds unsafe code, and secrets in files that git would take."""
