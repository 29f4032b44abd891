"""Learn a table's affixes and fit its vocabulary. Tasks count; the driver fits on the sums and broadcasts the
result.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from matcher.fields.record_encoder import list_raw_names
from matcher.names.encoder import fit_name_encoder
from matcher.names.normalization.learned_affixes import ChainCounts, count_chain_qualifiers, fit_affixes, sample_names
from matcher.names.normalization.normalizer import collapse_whitespace, parse_chunk
from matcher.names.normalization.sites import QUALIFIER_DTYPE
from matcher.names.vocabulary.abbreviations import CONTEXT_SHIFT, AbbreviationVotes, count_abbreviation_votes
from matcher.names.vocabulary.synonyms import add_synonyms, collect_contexts, find_misspellings
from matcher.names.vocabulary.token_attributes import build_lexicon
from matcher.names.vocabulary.tokens import load_priors, split_tokens
from matcher.names.vocabulary.vocabulary import Vocabulary, build_vocabulary, count_document_frequencies
from matcher.runtime.arrays import combine_chunks, get_utf8_buffers, take_or_default, to_numpy, to_string_array
from matcher.runtime.hashing import combine_hashes, hash_strings
from matcher.runtime.parallel import Workers
from matcher.settings import Settings
from matcher.spark.blocks import Partitioned, convert_binary_to_structs, convert_structs_to_binary, partition_by
from matcher.spark.execution import Collected, Dataset, Job
from matcher.spark.operators import collect_sums, drop_duplicates, sum_columns
from matcher.spark.partition_encoder import PartitionEncoder, read_names, write_names


def broadcast_affixes(job: Job, rows: Dataset, encoder: PartitionEncoder) -> Any:
    """Return `encoder.name_encoder`, with the affixes learned from the names of `rows` added to its rules."""
    if not encoder.options.settings.learns_affixes:
        return encoder.name_encoder
    schema = encoder.schema

    def list_names(row_table: pa.Table) -> Partitioned:
        table = schema.build_table(row_table)
        raw_names = list_raw_names(
            table.frame,
            schema.read_strings(table)[0],
            schema.resolved_columns,
            schema.type_names,
            encoder.rules.placeholders,
        )
        raw_names = collapse_whitespace(raw_names).unique()
        return Partitioned(pa.table({"name": raw_names}), hash_strings(raw_names))

    def parse_names(table: pa.Table) -> tuple[Partitioned, Partitioned]:
        """A name goes to the task that has the qualifiers of which it may be the stem."""
        parsed = parse_chunk(combine_chunks(table["name"]).unique(), encoder.rules)
        offsets = parsed.names.offsets
        primary_indices = np.where(np.diff(offsets), offsets[:-1], -1)
        qualifiers = pa.table({"qualifier": convert_structs_to_binary(parsed.qualifiers)})
        return (
            Partitioned(
                write_names(parsed.names), take_or_default(parsed.names.variants["letters_hash"], primary_indices)
            ),
            Partitioned(qualifiers, parsed.qualifiers["stem_hash"]),
        )

    def select_sample(name_table: pa.Table, qualifier_table: pa.Table) -> tuple[Collected, Collected]:
        names = read_names(name_table)
        counts = count_chain_qualifiers(convert_binary_to_structs(qualifier_table["qualifier"], QUALIFIER_DTYPE))
        sample = sample_names(names.strings, names.variants, names.offsets, raw_name_count, counts)
        return Collected(drop_duplicates(sample)), Collected(counts)

    parsed_names, qualifiers = job.run_stage(parse_names, job.map_partitions(list_names, rows))
    raw_name_count = parsed_names.row_count
    samples, chain_parts = job.run_stage(select_sample, parsed_names, qualifiers)
    sample = pa.concat_tables(samples)
    chain_counts = ChainCounts(*map(np.concatenate, zip(*chain_parts, strict=True)))
    count_background = load_priors(encoder.options.settings.priors).lookup_counts
    affixes = fit_affixes(sample, chain_counts, encoder.rules.phrases, count_background, Workers())
    if not affixes:
        return encoder.name_encoder
    name_encoder = encoder.name_encoder.value
    lexicon = replace(name_encoder.lexicon, rules=encoder.rules.add_affixes(affixes))
    return job.broadcast(replace(name_encoder, lexicon=lexicon))


def broadcast_rules(job: Job, settings: Settings) -> Any:
    """Broadcast a FittedNameEncoder with an empty vocabulary, so that only the driver reads the rule file."""
    return job.broadcast(fit_name_encoder(to_string_array([]), settings, Workers()))


def count_tokens(names: pa.Table) -> Partitioned:
    """Return the document frequencies in one partition of the distinct normalized `names`."""
    normalized = read_names(names)
    tokens = split_tokens(normalized.strings, Workers())
    counts = count_document_frequencies(normalized, tokens)
    return Partitioned(pa.table({"token": tokens.strings, "count": counts}), tokens.hashes)


def broadcast_vocabulary(
    job: Job, names: Dataset, token_counts: Dataset, encoder: PartitionEncoder, *, has_unseen_names: bool
) -> Any:
    """Fit and broadcast a FittedNameEncoder for the distinct normalized `names`, without prefix counts."""
    settings = encoder.options.settings
    tokens, counts = collect_sums(job, token_counts)[0]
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
