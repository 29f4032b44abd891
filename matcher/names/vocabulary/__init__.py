"""Corpus statistics and vectorization: token counts, learned synonyms and TF-IDF vectors."""
