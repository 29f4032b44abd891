"""Compare whole strings, to set beside the cosine."""

from collections.abc import Iterable

import pandas as pd

from matcher.errors import MatcherError
from matcher.io.tables.conversion import to_strings
from matcher.names.vocabulary.string_measures import compute_all_measures

MAX_TEXT_LENGTH = 10_000  # an alignment takes the product of the two lengths


def measures(pairs: Iterable[tuple[str, str]] | pd.DataFrame) -> pd.DataFrame:
    """Edit distance, Jaro-Winkler, Jaccard, Smith-Waterman and affine-gap alignment for each pair of texts.

    Case, accents and punctuation do not count. Edit distance is in letters; the others run from 0 to 1, for equal.

    Args:
        pairs: Pairs of strings, or a DataFrame of two columns.

    Returns:
        A row for each pair and a column for each measure.

    Raises:
        MatcherError: An item is not a pair, or a string is longer than MAX_TEXT_LENGTH.
    """
    rows = pairs.to_numpy().tolist() if isinstance(pairs, pd.DataFrame) else list(pairs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in rows):
        raise MatcherError('Expected pairs of texts, such as [("Corp", "Corporation")], or a table of two columns.')
    left, right = (to_strings(pd.Series([pair[side] for pair in rows], dtype=object)) for side in range(2))
    labels = [left.to_pylist(), right.to_pylist()]
    if max(map(len, labels[0] + labels[1]), default=0) > MAX_TEXT_LENGTH:
        raise MatcherError(
            f"Texts of more than {MAX_TEXT_LENGTH:,} characters are too long to align: use their cosine."
        )
    return pd.DataFrame(compute_all_measures(left, right), pd.MultiIndex.from_arrays(labels, names=["left", "right"]))
