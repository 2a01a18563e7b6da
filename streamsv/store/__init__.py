"""Voiceprints, the watchlist, the models that they need, and the audit trail, in a database."""
