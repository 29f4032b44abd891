"""Comparison of the columns other than the name: field types, value frequencies and records."""
