"""Snapshots of the user's tree, mirrors of them, and undo."""
