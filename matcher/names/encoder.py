"""Encode raw names for blocking and scoring: normalize, tokenize, apply synonyms and weight."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from matcher.names.features.pair_buffer import NameArrays, build_name_arrays
from matcher.names.normalization.normalizer import NormalizedNames, NormalizedRows, fit_normalize_rows
from matcher.names.normalization.rule_compiler import load_rules
from matcher.names.vocabulary.synonyms import fit_vocabulary
from matcher.names.vocabulary.tfidf import (
    PrefixCounts,
    TokenizedNames,
    build_tokenized_names,
    compute_prefix_hashes,
    compute_tfidf_vectors,
    count_prefixes,
)
from matcher.names.vocabulary.token_attributes import Lexicon, build_lexicon
from matcher.names.vocabulary.tokens import load_priors, split_tokens
from matcher.names.vocabulary.weighting import SparseRows
from matcher.runtime.parallel import Workers
from matcher.settings import Settings


@dataclass(frozen=True)
class FittedNameEncoder:
    """The statistics of one list of names. `transform` never changes them."""

    settings: Settings
    lexicon: Lexicon
    prefix_counts: PrefixCounts

    def transform(self, raw_names: pa.Array, workers: Workers) -> "EncodedNames":
        """Encode `raw_names`. Each name's encoding is independent of the other names."""
        return _encode_names(raw_names, self.settings, workers, self, fit_affixes=False)


@dataclass(frozen=True)
class EncodedNames:
    """A column of names, ready for blocking and scoring."""

    encoder: FittedNameEncoder
    normalized: NormalizedRows
    tokenized: TokenizedNames
    arrays: NameArrays
    thread_count: int  # for computing `vectors`

    @property
    def names(self) -> NormalizedNames:
        return self.normalized.names

    @property
    def lexicon(self) -> Lexicon:
        return self.encoder.lexicon

    @property
    def settings(self) -> Settings:
        return self.encoder.settings

    @cached_property
    def vectors(self) -> SparseRows:
        """The TF-IDF vector of each variant. Lazy, because scoring alone does not need it."""
        return compute_tfidf_vectors(self.tokenized, self.lexicon, self.settings, Workers(self.thread_count))


def fit_name_encoder(raw_names: pa.Array, settings: Settings, workers: Workers) -> FittedNameEncoder:
    """Fit the vocabulary, synonyms and prefix counts on `raw_names`."""
    return fit_transform_names(raw_names, settings, workers).encoder


def fit_transform_names(
    raw_names: pa.Array, settings: Settings, workers: Workers, *, fit_affixes: bool = True
) -> EncodedNames:
    """Fit an encoder on `raw_names` and encode them, in one pass. The result's `encoder` is the fitted state."""
    return _encode_names(raw_names, settings, workers, None, fit_affixes)


def _encode_names(
    raw_names: pa.Array, settings: Settings, workers: Workers, encoder: FittedNameEncoder | None, fit_affixes: bool
) -> EncodedNames:
    """Run the encoding stages. If `encoder` is None, fit each part of it when its input is ready."""
    with workers.measure_stage("normalise"):
        rules = load_rules(settings) if encoder is None else encoder.lexicon.rules
        learn = fit_affixes and settings.learns_affixes
        count_background = load_priors(settings.priors).lookup_counts if learn else None
        normalized, rules = fit_normalize_rows(raw_names, rules, workers, count_background)
    names = normalized.names
    workers = workers.limit_for_rows(len(names))
    with workers.measure_stage("synonyms"):
        tokens = split_tokens(names.strings, workers)
        if encoder is None:
            priors = load_priors(settings.priors)
            lexicon = build_lexicon(rules, fit_vocabulary(names, tokens, priors, settings.synonym_measure, workers))
        else:
            lexicon = encoder.lexicon
    with workers.measure_stage("weight"):
        tokenized = build_tokenized_names(names, tokens, lexicon)
        prefix_hashes = compute_prefix_hashes(tokenized, workers)
        if encoder is None:
            encoder = FittedNameEncoder(settings, lexicon, count_prefixes(prefix_hashes, workers))
        arrays = build_name_arrays(tokenized, encoder.prefix_counts.lookup_counts(prefix_hashes, workers), workers)
    return EncodedNames(encoder, normalized, tokenized, arrays, workers.thread_count)
