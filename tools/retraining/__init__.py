"""Fit the built-in model."""
