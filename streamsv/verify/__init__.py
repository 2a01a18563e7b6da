"""Voiceprints, scores, their calibration, and the rules that turn them into decisions."""
