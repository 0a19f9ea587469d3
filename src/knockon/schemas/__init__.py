"""Frozen records and configuration."""
