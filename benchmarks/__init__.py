"""Seeded measurements of Knockon on real packages, each beside its baselines."""
