"""Carries the log elsewhere: MQTT, FoundationDB, OTLP and Prometheus."""
