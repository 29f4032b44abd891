"""Cluster ids that stay the same from run to run."""
