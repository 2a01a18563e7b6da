"""Twilio's Media Streams, and those of SignalWire, Telnyx, Plivo and Vonage, as a source of calls."""

from streamsv.plugin.websocket import WebSocketSource
from streamsv_twilio.protocol import MediaStream

source = WebSocketSource(MediaStream)
