"""The action lifecycle, observer scheduling, findings and feedback."""
