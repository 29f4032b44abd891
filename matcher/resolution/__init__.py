"""Scored pairs to results."""
