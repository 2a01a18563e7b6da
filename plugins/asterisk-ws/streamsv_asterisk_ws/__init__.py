"""Asterisk's WebSocket channel driver as a source of calls."""

from streamsv.plugin.websocket import WebSocketSource
from streamsv_asterisk_ws.protocol import ChanWebsocket

source = WebSocketSource(ChanWebsocket)
