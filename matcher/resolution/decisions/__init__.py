"""Turn a reviewer's tables into constraints: "no, Acme Ltd, Acme Inc" becomes a cannot-link between their rows.

`parser` reads the lines and drops the withdrawn ones, `row_resolver` finds the rows of each side, and
`cluster_constraints` or `link_constraints` encodes them as arrays. `loading` runs the three steps.
"""
