"""Feature vectors of whole images and of knuckle crops."""
