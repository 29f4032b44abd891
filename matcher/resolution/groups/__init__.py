"""Clusters become corporate groups: by brand, government, shared domain or stated parent."""
