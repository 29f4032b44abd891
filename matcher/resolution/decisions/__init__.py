"""A reviewer's decisions become must-link and cannot-link constraints."""
