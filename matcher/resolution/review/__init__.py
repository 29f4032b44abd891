"""Clerical review output: selection of the most uncertain pairs, and the table that shows them."""
