"""Knuckle detectors, with the one training loop and input pipeline that they share."""
