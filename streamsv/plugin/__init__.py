"""Everything that a source of calls needs from streamsv; docs/plugins.md is the guide.

`websocket`, `rtp` and `sockets` hold the transports that sources share.
"""

from streamsv.audio.stream import Format
from streamsv.errors import InputError
from streamsv.plugin.interface import Address, Host, Line, Options, Source
from streamsv.plugin.leg import Leg

__all__ = ["Address", "Format", "Host", "InputError", "Leg", "Line", "Options", "Source"]
