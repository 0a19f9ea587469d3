"""Each agent's hook dialect, and installing hooks."""
