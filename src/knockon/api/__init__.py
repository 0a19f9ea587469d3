"""The daemon's HTTP routes."""
