"""Text-dependent verification on strings of digits, after the CAVE paper."""
