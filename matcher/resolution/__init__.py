"""Scored pairs to results.

`dedupe` and `link` each run one job from its input tables, and keep the scores. From those, at any threshold,
`clustering` gives each row a cluster and `linking` gives each query an entity. `decisions` and `incremental`
constrain that result, and `review`, `groups`, `totals` and `golden` derive further tables from it.
"""
