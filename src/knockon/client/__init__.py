"""The daemon's clients. They import only the standard library, so that they start quickly."""
