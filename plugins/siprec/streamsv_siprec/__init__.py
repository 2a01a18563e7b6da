"""A SIPREC recording server as a source of calls."""

from streamsv_siprec.server import source

__all__ = ["source"]
