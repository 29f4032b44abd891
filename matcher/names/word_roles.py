"""The built-in lexicon of word roles: which part of a name a word usually is.

`rules/word_roles.csv.gz`, which `tools/build_word_roles.py` derives from public data, has a row for each normalized
token with a role. Its `roles` are a bit mask, and its `translation` is the English word that it translates, if known.
A token that is absent is distinctive.

    krankenhaus -> ORGANIZATION_TYPE, "hospital"        austin -> PLACE | GIVEN_NAME | SURNAME        zentrava -> 0
"""

import functools
from typing import NamedTuple

import pyarrow as pa

from matcher.runtime.arrays import Int64Array, UInt8Array, take_or_default
from matcher.runtime.hashing import HashTable, build_hash_table, hash_strings, lookup_keys
from matcher.runtime.table_cache import cache_on_disk, read_builtin_table

WORD_ROLES_FILE = "word_roles.csv.gz"

# A word may have several roles. The lowest bit is its most likely one.
OTHER_BODY = 1 << 0  # makes the name of a related but separate body: friends, pension, consortium
ORGANIZATION_TYPE = 1 << 1  # school, hospital, council, party, fund
ACTIVITY = 1 << 2  # describes many unrelated organizations: plumbing, medical, regional
PLACE = 1 << 3
GIVEN_NAME = 1 << 4
SURNAME = 1 << 5


class WordRoles(NamedTuple):
    """For each token hash in `table`, its role mask and the hash of its English translation or of itself."""

    table: HashTable
    roles: UInt8Array
    translation_hashes: Int64Array

    def lookup_roles(self, hashes: Int64Array) -> UInt8Array:
        """Return the role mask of each token hash, or 0 if the token is distinctive."""
        return take_or_default(self.roles, lookup_keys(self.table, hashes))


@functools.cache
@cache_on_disk(WORD_ROLES_FILE)
def load_word_roles() -> WordRoles:
    """Load the lexicon in `rules/word_roles.csv.gz`."""
    table = read_builtin_table(WORD_ROLES_FILE, word=pa.string(), roles=pa.uint8(), translation=pa.string())
    words = table["word"].combine_chunks()
    translations = table["translation"].combine_chunks().fill_null(words)
    return WordRoles(build_hash_table(hash_strings(words)), table["roles"].to_numpy(), hash_strings(translations))
