"""Turning bytes and files into 16-bit samples at the telephone's rate."""

RATE = 8000
"""Samples a second, everywhere past this package."""
