"""A scikit-learn transformer from company names to the matcher's TF-IDF rows."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from matcher.runtime.arrays import ObjectArray
from matcher.settings import Settings
from matcher.terms.document_terms import TermPredicate, from_names


def _to_table_like(data: Any) -> Any:
    """A ColumnTransformer or an imputer hands on a column as a two-dimensional array."""
    return pd.DataFrame(data) if isinstance(data, np.ndarray) and data.ndim == 2 else data


class NameVectorizer(TransformerMixin, BaseEstimator):
    """Learns synonyms and weights in `fit`, and gives sparse rows whose dot products are the matcher's cosines.

    The options are those of `from_names`. A word that `fit` never saw has no column but keeps its part of the row's
    norm, so such a row has a norm below 1.
    """

    def __init__(
        self,
        *,
        name: Hashable | None = None,
        stop_words: Iterable[str] = (),
        keep: TermPredicate = None,
        collocations: int | None = None,
        rules: str | Path | None = Settings.rules,
        shipped_rules: bool = Settings.shipped_rules,
        priors: bool = Settings.priors,
        keep_legal_forms: bool = Settings.keep_legal_forms,
        tf: str = Settings.tf,
        idf: str = Settings.idf,
        synonym_measure: str = Settings.synonym_measure,
        threads: int | None = Settings.threads,
    ) -> None:
        self.name = name
        self.stop_words = stop_words
        self.keep = keep
        self.collocations = collocations
        self.rules = rules
        self.shipped_rules = shipped_rules
        self.priors = priors
        self.keep_legal_forms = keep_legal_forms
        self.tf = tf
        self.idf = idf
        self.synonym_measure = synonym_measure
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        matrix = from_names(_to_table_like(X), progress=False, **self.get_params(deep=False)).weighted(unit=True)
        self.weighting_ = matrix.weighting
        return matrix.matrix

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.weighting_.transform(_to_table_like(X))[0]

    def get_feature_names_out(self, input_features: Any = None) -> ObjectArray:
        check_is_fitted(self)
        return self.weighting_.terms.to_numpy(object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array, tags.input_tags.allow_nan = True, True, True
        return tags
