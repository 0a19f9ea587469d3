"""Prediction and the gate: decisions about a call before it runs."""
