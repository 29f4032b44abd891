"""Text retrieval tools for notebooks, on the tokens and weights that the matcher uses. No matching job needs them.

`from_names(["Oak Foods", "Oak Freight"])` gives a sparse matrix with a row for each name and a column for each of the
terms oak, food and freight. `decomposition` reduces such a matrix to a few dimensions or topics, `plots` draws it, and
`vectorizer` offers it to scikit-learn. `rule_mining` drafts a rule file from a list's own spellings.
"""

from typing import TYPE_CHECKING, Any

from matcher.terms import plots
from matcher.terms.decomposition import Space, Topics, lsi, pca, topics
from matcher.terms.document_terms import DocumentTerms, from_counts, from_names, from_texts
from matcher.terms.labeled_matrix import LabeledMatrix
from matcher.terms.rule_mining import Suggestions, suggest_rules
from matcher.terms.string_measures import measures

if TYPE_CHECKING:
    from matcher.terms.vectorizer import NameVectorizer

__all__ = [
    "DocumentTerms",
    "LabeledMatrix",
    "NameVectorizer",
    "Space",
    "Suggestions",
    "Topics",
    "from_counts",
    "from_names",
    "from_texts",
    "lsi",
    "measures",
    "pca",
    "plots",
    "suggest_rules",
    "topics",
]


def __getattr__(name: str) -> Any:
    """scikit-learn is slow to import, so it loads on first use."""
    if name != "NameVectorizer":
        raise AttributeError(f"module 'matcher.terms' has no attribute {name!r}")
    from matcher.terms.vectorizer import NameVectorizer

    return NameVectorizer
