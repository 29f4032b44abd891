"""Dictionary-encoded tokens, and their document frequencies in a background corpus of company names."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.runtime.arrays import Int32Array, Int64Array, IntArray, compute_offsets, take_or_default
from matcher.runtime.hashing import HashTable, build_hash_table, hash_strings, lookup_keys
from matcher.runtime.parallel import Workers
from matcher.runtime.table_cache import cache_on_disk, read_builtin_table

_SPLIT_CHUNK_SIZE = 1 << 17


@dataclass(frozen=True)
class Tokens:
    """The tokens of a list of variants. Variant v has the tokens `ids[offsets[v]:offsets[v + 1]]`.

    Attributes:
        strings: The unique tokens, in order of first occurrence.
        hashes: The hash of each of `strings`.
        ids: For each occurrence, an index into `strings`. These are not vocabulary ids.
        offsets: The start of each variant in `ids`, then the end of the last.
    """

    strings: pa.Array
    hashes: Int64Array
    ids: Int32Array
    offsets: Int64Array


def split_tokens(strings: pa.Array, workers: Workers) -> Tokens:
    """Split `strings` at ASCII whitespace."""

    def split_chunk(start: int, stop: int) -> tuple[IntArray, pa.DictionaryArray]:
        token_lists = pc.ascii_split_whitespace(strings[start:stop])
        return np.diff(token_lists.offsets.to_numpy()), token_lists.flatten().dictionary_encode()

    token_counts, chunks = zip(*workers.map_chunks(split_chunk, len(strings), _SPLIT_CHUNK_SIZE), strict=True)
    merged = pa.concat_arrays([chunk.dictionary for chunk in chunks]).dictionary_encode()
    chunk_starts = compute_offsets(np.array([len(chunk.dictionary) for chunk in chunks]))[:-1]
    merged_ids = merged.indices.to_numpy()
    ids = [merged_ids[start:][chunk.indices.to_numpy()] for start, chunk in zip(chunk_starts, chunks, strict=True)]
    offsets = compute_offsets(np.concatenate(token_counts))
    return Tokens(merged.dictionary, hash_strings(merged.dictionary), np.concatenate(ids), offsets)


PRIORS_FILE = "word_counts.csv.gz"
TOTAL_ROW_TOKEN = "*"  # the file's first row has the number of names in the corpus


class Priors(NamedTuple):
    """For each token hash in `table`, the number of background names that contain it, out of `name_count`."""

    table: HashTable
    counts: Int64Array
    name_count: int

    def lookup_counts(self, hashes: Int64Array) -> Int64Array:
        """Return the background document frequency of each token, or 0 if it is absent."""
        return take_or_default(self.counts, lookup_keys(self.table, hashes))


@functools.cache
@cache_on_disk(PRIORS_FILE)
def load_priors(use_builtin: bool) -> Priors:
    """Load the built-in background corpus, or an empty one if `use_builtin` is false."""
    if not use_builtin:
        return Priors(build_hash_table(np.empty(0, np.int64)), np.empty(0, np.int64), 0)
    table = read_builtin_table(PRIORS_FILE, word=pa.string(), names=pa.int64())
    counts = table["names"].to_numpy()
    return Priors(build_hash_table(hash_strings(table["word"].combine_chunks())), counts, int(counts[0]))
