"""Publishes the log to an MQTT broker, and takes observations from it.

Read `exporter.py` first. `subscriber.py` is the other end, for `knockon signals --mqtt`.
"""
