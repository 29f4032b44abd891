"""Select and order the uncertain pairs that a person should decide, and lay them out as a table.

A pair is uncertain if its score is near the threshold, or if its outcome disagrees with its score.
"""
