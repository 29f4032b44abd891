"""Candidate pairs to log-odds.

`stages.block_and_score` has the order of the work. A `Scorer` adds up the log-odds of two records: those of their
names from boosted trees, those of their compared fields, and those of any further evidence. For example, "Oak
Plastics Ltd" and "Oak Plastcs" get a positive value, and "Fund II" and "Fund III" a veto of -30. Scores are stored as
integers (`scale`).
"""
