"""Plans: reading and checking them, and the pure decisions that adapt them."""
