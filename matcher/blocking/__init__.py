"""Candidate pair generation: selects the pairs that are scored."""
