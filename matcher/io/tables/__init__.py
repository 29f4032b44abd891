"""Operations on a table in memory: find its columns, convert its values, and parse its numbers and dates.

Values are handled as Arrow strings. What needs Python runs once for each distinct value or shape, not for each row.
"""
