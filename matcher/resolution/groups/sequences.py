"""The token sequence of each name's main variant."""

from matcher.names.vocabulary.tfidf import TokenizedNames
from matcher.runtime.arrays import Int64Array, IntArray, compute_offsets, concatenate_ranges


def select_main_tokens(tokenized: TokenizedNames) -> tuple[IntArray, Int64Array]:
    """Return the token ids of all main variants, and the offsets of each name's."""
    main_variants = tokenized.names.offsets[:-1]
    lengths = tokenized.token_counts[main_variants]
    tokens = tokenized.tokens
    return tokens.ids[concatenate_ranges(tokens.offsets[main_variants], lengths)], compute_offsets(lengths)
