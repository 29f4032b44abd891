"""Labeled datasets, model fitting and accuracy metrics."""
