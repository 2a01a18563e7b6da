"""Measuring error rates: lists of recordings, trials, metrics and reports."""
