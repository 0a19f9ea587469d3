"""Carries plans out: runs their commands, follows an agent, and applies adaptations."""
