"""FreeSWITCH's mod_audio_stream and mod_audio_fork, and jambonz, as a source of calls."""

from streamsv.plugin.websocket import WebSocketSource
from streamsv_freeswitch.protocol import AudioFork

source = WebSocketSource(AudioFork)
