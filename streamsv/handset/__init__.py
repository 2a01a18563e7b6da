"""Which handset a call comes from, or that it is none we know, and how its features are compensated."""
