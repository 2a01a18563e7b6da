"""Plain RTP as a source of calls."""

from streamsv_rtp.server import source

__all__ = ["source"]
