"""The asyncio service: sources of calls in, MQTT out."""
