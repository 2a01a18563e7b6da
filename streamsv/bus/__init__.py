"""The MQTT contract, and a client for it."""
