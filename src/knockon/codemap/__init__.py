"""Symbols and imports of Python source, cached by content hash."""
