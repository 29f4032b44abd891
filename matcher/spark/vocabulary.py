"""Fit the vocabulary. Tasks count tokens and contexts; the driver fits on the sums and broadcasts the result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from matcher.pipeline.name_encoder import fit_name_encoder
from matcher.runtime.arrays import get_utf8_buffers, to_numpy, to_string_array
from matcher.runtime.hashing import combine_hashes
from matcher.runtime.parallel import Workers
from matcher.settings import Settings
from matcher.spark.blocks import Partitioned, partition_by
from matcher.spark.execution import Dataset, Job
from matcher.spark.normalized_names import read_names
from matcher.spark.operators import collect_sums, sum_columns
from matcher.spark.partition_encoder import PartitionEncoder
from matcher.vocabulary.abbreviations import CONTEXT_SHIFT, AbbreviationVotes, count_abbreviation_votes
from matcher.vocabulary.priors import load_priors
from matcher.vocabulary.synonyms import add_synonyms, collect_contexts, find_misspellings
from matcher.vocabulary.token_attributes import build_lexicon
from matcher.vocabulary.tokens import split_tokens
from matcher.vocabulary.vocabulary import Vocabulary, build_vocabulary, count_document_frequencies


def broadcast_rules(job: Job, settings: Settings) -> Any:
    """Broadcast a FittedNameEncoder with an empty vocabulary, so that only the driver reads the rule file."""
    return job.broadcast(fit_name_encoder(to_string_array([]), settings, Workers()))


def broadcast_vocabulary(job: Job, names: Dataset, encoder: PartitionEncoder, *, has_unseen_names: bool) -> Any:
    """Fit and broadcast a FittedNameEncoder for the distinct normalized `names`, without prefix counts."""
    settings = encoder.options.settings

    def count_tokens(table: pa.Table) -> Partitioned:
        normalized = read_names(table)
        tokens = split_tokens(normalized.strings, Workers())
        counts = count_document_frequencies(normalized, tokens)
        return Partitioned(pa.table({"token": tokens.strings, "count": counts}), tokens.hashes)

    tokens, counts = collect_sums(job, job.map_partitions(count_tokens, names))[0]
    priors = load_priors(settings.priors)
    vocabulary = build_vocabulary(tokens, to_numpy(counts), names.row_count, priors, settings.synonym_measure)
    fitted = _fit_synonyms(job, names, vocabulary)
    if not has_unseen_names:  # The spelling index is most of the broadcast, and only out-of-vocabulary tokens need it.
        fitted = replace(fitted, spelling_index=vocabulary.spelling_index)
    return job.broadcast(replace(encoder.name_encoder.value, lexicon=build_lexicon(encoder.rules, fitted)))


def _fit_synonyms(job: Job, names: Dataset, vocabulary: Vocabulary) -> Vocabulary:
    broadcast = job.broadcast(vocabulary)

    def list_contexts(table: pa.Table) -> tuple[Partitioned, Partitioned]:
        tokens = split_tokens(read_names(table).strings, Workers())
        entries, compounds = collect_contexts(tokens, broadcast.value, Workers())
        splits = pa.table([*compounds.T, np.ones(len(compounds), np.int64)], ["compound", "left", "right", "count"])
        return (
            Partitioned(pa.table({"entry": entries}), combine_hashes(entries >> CONTEXT_SHIFT, 0)),
            partition_by(sum_columns(splits), "compound"),
        )

    def count_votes(table: pa.Table) -> Partitioned:
        votes = count_abbreviation_votes(to_numpy(table["entry"]), get_utf8_buffers(broadcast.value.tokens))
        return Partitioned(pa.table({"pair": votes.pairs, "count": votes.counts}), votes.pairs)

    contexts, splits = job.run_stage(list_contexts, names)
    vote_columns, split_columns = collect_sums(job, job.map_partitions(count_votes, contexts), splits)
    *compound_columns, split_counts = map(to_numpy, split_columns)
    compounds = np.repeat(np.stack(compound_columns, axis=1), split_counts, axis=0)
    votes = AbbreviationVotes(*map(to_numpy, vote_columns))
    return add_synonyms(vocabulary, find_misspellings(vocabulary), votes, compounds)
