"""File writers."""

from matcher.io.writers.atomic import OutputLockedError, OutputTransaction, validate_output_path, write_text
from matcher.io.writers.table import validate_table_output, write_table

__all__ = [
    "OutputLockedError",
    "OutputTransaction",
    "validate_output_path",
    "validate_table_output",
    "write_table",
    "write_text",
]
