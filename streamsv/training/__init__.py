"""Augmentation, training recipes and calibration."""
