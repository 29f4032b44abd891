"""Scored pairs become at most one match for each query."""
