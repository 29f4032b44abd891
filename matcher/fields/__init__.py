"""Encode the compared columns of a table, so that two rows can be compared by more than their names.

`columns` resolves the requested headings, and `type_inference` gives each one of the `types`. A type cleans its strings
and parses them into hashed parts (`values`). `frequencies` counts the entities that have each value, since a rare value
is stronger evidence. `record_encoder` runs these steps, and collapses equal rows into `records`.

For example, the rows ("Norvale Ltd", "0113 496 0721") and ("NORVALE LIMITED", "0113-496-0721") become one record.
"""
