"""A Reconciliation Service API 0.2 endpoint for a reference. It needs the `serve` extra."""
