"""Streaming speaker verification for telephone calls."""
