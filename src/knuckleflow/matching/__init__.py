"""Comparing hands knuckle by knuckle: all against all in blocks, or one pair at a time."""
