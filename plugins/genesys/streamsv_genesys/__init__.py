"""Genesys Cloud's AudioHook as a source of calls."""

from streamsv.plugin.websocket import WebSocketSource
from streamsv_genesys.protocol import AudioHook

source = WebSocketSource(AudioHook)
