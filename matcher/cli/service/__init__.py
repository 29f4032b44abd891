"""A Reconciliation Service API 0.2 endpoint for a reference. It needs the `serve` extra.

A request is routed by `app` and parsed by `messages`. `reconciler` answers it by running a link.
For example, {"q0": {"query": "Norvale"}} gives {"q0": {"result": [{"id": "7", "name": "Norvale Ltd", "match": true}]}}.
"""
