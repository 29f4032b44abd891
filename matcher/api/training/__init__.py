"""`matcher train`: adapt the built-in model to one list, from a user's decisions or a column of true entities.

`labels` turns those into weighted pairs, and `adaptation` fits a ridge logistic correction to their log-odds and
cross-validates it. The result is an `AdaptedModel`. The built-in model itself is fitted by `tools/refit.py`.
"""
