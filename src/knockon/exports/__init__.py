"""Exports carry the log elsewhere: MQTT, FoundationDB, OTLP and Prometheus.

Read `exporter.py` first, for what each must do. `exports.py` runs those that are configured.
"""
