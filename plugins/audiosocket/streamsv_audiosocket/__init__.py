"""Asterisk's AudioSocket as a source of calls."""

from streamsv_audiosocket.server import source

__all__ = ["source"]
