"""Reads shell text into the simple commands that it would run. Nothing here runs anything."""
