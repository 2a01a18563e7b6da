"""Lists, augmentation, training recipes and evaluation."""
