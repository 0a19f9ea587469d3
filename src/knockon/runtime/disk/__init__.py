"""The quota, retention and `gc`."""
