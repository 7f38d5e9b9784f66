"""Telling whose an image is from its features: the face paper's search and classification."""
