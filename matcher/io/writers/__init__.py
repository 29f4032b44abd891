"""File writers. `table.write_table` selects one by the file's extension, and `atomic` replaces all outputs or none."""
