"""What a project declares that it needs, set against its imports and its environment."""
