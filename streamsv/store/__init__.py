"""Voiceprints, and the models that they need, in a database."""
