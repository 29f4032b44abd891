"""Tables in and out.

`readers` turn a file into a table, `sources` stacks several, `amounts` and `currencies` parse the column to sum, and
`writers` save a result. `tables` has the operations on columns that every stage shares.
"""
