"""Feature vectors of knuckle crops."""
