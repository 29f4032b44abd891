"""Blocking: select the few pairs that are worth scoring, out of the n² that exist.

The input is the names' TF-IDF vectors and sort keys, and the records' value hashes. The output is pairs of indices.
`similarity_join` finds names that share rare tokens, and `sorted_neighborhood` those that share only letters or
initials; `name_candidates` unites them. `record_candidates` pairs records that share a name or a rare value.

For example, "Norvale Plastics", "Norvale Plastic Ltd", "Norvaleplastics" and "Brellix" give the pairs among the first
three, and none with the last. No candidate depends on the match threshold.
"""
