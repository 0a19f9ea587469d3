"""Observers for any language: they run a program and read its report."""
