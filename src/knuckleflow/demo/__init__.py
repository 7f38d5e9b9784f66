"""Rendered hands, so that a study can run without photographs."""
