"""Scored pairs to clusters, and the id, canonical name and surviving row of each cluster."""
