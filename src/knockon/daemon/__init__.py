"""Wires the parts together and supervises them."""
