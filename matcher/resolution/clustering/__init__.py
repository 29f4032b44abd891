"""Turn scored pairs into clusters: A-B at 0.9 and B-C at 0.2 give {A, B} and {C}.

`scored_list` builds the `pair_graph`, whose `nodes` are records, and `average_linkage` clusters it. `constrained` keeps
a previous result and applies decisions, for which `division` divides a cluster. `result` runs those steps, and gives
each cluster its id, its `canonical_name` and its surviving row.
"""
