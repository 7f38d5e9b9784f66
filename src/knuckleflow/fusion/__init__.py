"""Fusion of several detectors' boxes."""
