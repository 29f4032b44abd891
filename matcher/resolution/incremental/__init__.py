"""Keep clusters and their ids from one run to the next.

`previous_result` finds each current row in the previous result, so that clustering can keep its grouping. `changes`
passes each previous id to the cluster with most of its rows, and lists the differences. `append` stacks new rows onto
a previous result.
"""
