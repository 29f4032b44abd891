"""Normalize raw names into tokens, a legal form and variants."""
