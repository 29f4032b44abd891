"""Turn the scored pairs of a link into at most one match for each query.

`entities` groups the reference's rows into the things that a query can match. `aliases`, `preferences` and `periods`
read what a register publishes about them: other names, tie-breaking columns and validity periods. `assignment` ranks
each query's candidates, of which at most one is correct.

For example, the log-odds 3 and 0 for two entities give the probabilities 0.91 and 0.05, and the status "match". The
log-odds 3 and 3 give 0.49 twice, and the status "ambiguous".
"""
