"""Find the prefixes that are brands: the first of the two scored steps of grouping.

The names form a prefix tree. Where it forks, the model scores each branch: the probability that a name in it belongs to
the same group as a name in another branch. At the fork "ford", the branches "motor" and "van" may score 0.8 and
"plumbing" 0.1. A name's brand is its shortest prefix at which its branch and another one reach the threshold, so a
name has at most one brand and groups cannot chain.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matcher.resolution.groups.knowledge import BRAND, COMPANY, MAX_PREFIX_LENGTH
from matcher.resolution.groups.name_list import Features, NameList
from matcher.runtime.arrays import AnyArray, BoolArray, Float64Array, Int64Array, IntArray, concatenate_ranges
from matcher.runtime.hashing import combine_hashes, find_first_occurrences

# The token features that describe the first and last token of the prefix, and the token after it in each branch.
FIRST_FEATURES = (
    *("continuations", "followers", "dictionary", "personal", "corporate", "list_share", "root_share", "length"),
    *(
        "is_covered",
        "is_surname",
        "is_given_name",
        "is_place",
        "is_type",
        "is_activity",
        "sites",
        "securities",
        "frequency",
    ),
)
_PREFIX_FEATURES = ("information", "has_no_role", "root_share", "is_type", "is_association", "is_foreign")
_LAST_FEATURES = ("information", "personal", "is_activity")
_NEXT_FEATURES = ("information", "personal", "corporate", "is_place", "is_modifier", "has_no_role")


class Forks(NamedTuple):
    """The branches of the forks at one depth. A query is a branch of its own, which no other branch sees."""

    length: int  # of the prefix, in tokens
    entries: IntArray
    branch_of_entry: IntArray
    has_several_clusters: BoolArray  # for each entry, whether its fork has, not counting queries
    first_entries: IntArray  # this and the next field have one value for each branch
    fork_of_branch: IntArray


def _encode_hashes(hashes: Int64Array) -> tuple[IntArray, IntArray]:
    """Return the first index of each distinct hash, and dense codes in that order."""
    first_indices = find_first_occurrences(hashes)
    is_first = first_indices == np.arange(len(hashes))
    return np.flatnonzero(is_first), (np.cumsum(is_first, dtype=np.int32) - 1)[first_indices]


def iterate_forks(names: NameList, is_eligible: BoolArray) -> Iterator[Forks]:
    """Yield the forks of the entries that are `is_eligible`, by depth."""
    entries = np.flatnonzero(is_eligible)
    for length in range(1, MAX_PREFIX_LENGTH + 1):
        entries = entries[names.lengths[entries] >= length]
        # The first entry of a prefix is a query only if all are, since queries come last.
        leaders = find_first_occurrences(names.prefix_hashes[length - 1, entries])
        clusters = names.clusters[entries]
        is_shared = np.bincount(leaders, clusters != clusters[leaders])[leaders] > 0
        has_several_clusters = (
            np.bincount(leaders, (clusters != clusters[leaders]) & ~names.is_query[entries])[leaders] > 0
        )
        is_shared &= ~names.is_query[entries[leaders]]
        entries, has_several_clusters = entries[is_shared], has_several_clusters[is_shared]
        is_leaf = (names.lengths[entries] == length) | names.is_query[entries] | (length == MAX_PREFIX_LENGTH)
        branches = combine_hashes(names.prefix_hashes[length, entries], (names.clusters[entries] + 1) * is_leaf)
        leaders = find_first_occurrences(names.prefix_hashes[length - 1, entries])
        is_forked = np.bincount(leaders, branches != branches[leaders])[leaders] > 0
        # No brand ends like "University of", but "Dell" is a brand as well as an Italian article.
        last_ids = names.token_ids[names.offsets[entries] + length - 1]
        unfinished = np.flatnonzero(is_forked & (names.token_features["is_function_word"][last_ids] > 0))
        hashes = names.prefix_hashes[length - 1, entries[unfinished]]
        is_forked[unfinished] = names.brands.prefixes.lookup_column("kind", hashes) >= COMPANY
        first_indices, branch_of_entry = _encode_hashes(branches[is_forked])
        first_entries = entries[is_forked][first_indices]
        _, fork_of_branch = _encode_hashes(names.prefix_hashes[length - 1, first_entries])
        yield Forks(
            length, entries[is_forked], branch_of_entry, has_several_clusters[is_forked], first_entries, fork_of_branch
        )


def compute_branch_features(names: NameList, forks: Forks) -> Features:
    """Describe each branch: its prefix, its own names, and the other branches of its fork."""
    length, entries, branch_of_entry, _, first_entries, fork_of_branch = forks
    is_listed = ~names.is_query[first_entries]
    sizes = np.bincount(branch_of_entry)

    def average_entries(values: AnyArray) -> Float64Array:
        return np.bincount(branch_of_entry, values) / sizes

    def sum_others(values: AnyArray | int) -> Float64Array:
        values = values * is_listed
        return np.bincount(fork_of_branch, values)[fork_of_branch] - values

    starts = names.offsets[first_entries]
    has_next = names.lengths[first_entries] > length
    next_elements = starts + length - ~has_next
    own: Features = {
        "is_whole": ~has_next,
        "is_bare": average_entries(names.core_lengths[entries] <= length),
        "ends_head": average_entries(names.variants["head_token_count"][entries] == length),
        "tail_length": average_entries(names.lengths[entries] - length),
        "tail_overlap": average_entries(_compute_tail_overlaps(names, forks)),
    }
    own |= {f"tail_{name}": average_entries(ends[entries] > length) for name, ends in names.class_ends.items()}
    last_ids = names.token_ids[names.offsets[entries + 1] - 1]
    for name in ("personal", "information"):
        own[f"end_{name}"] = average_entries(names.token_features[name][last_ids]) * has_next
    following = names.select_token_features("next", next_elements, _NEXT_FEATURES)
    own |= {name: values * has_next for name, values in following.items()}
    known, known_branch = (
        names.brands.prefixes.lookup_columns(names.prefix_hashes[depth, first_entries])
        for depth in (length - 1, length)
    )
    start_counts = names.start_counts[first_entries]
    is_known_member = (known["group"] == known_branch["group"]) & (known["kind"] > 0)
    # The known brand itself, another known name of its group, or one of its sites: "Ford Van Dyke Plant".
    is_site = own["tail_is_site"] > own["tail_is_trade"]
    is_attested = is_known_member | ((known["kind"] == BRAND) & ((own["is_bare"] > 0) | is_site))
    attested_counts = sum_others(is_attested)
    cluster_counts = np.bincount(branch_of_entry, names.is_main[entries])
    other_counts = sum_others(1).clip(1)  # 0 beside queries only
    prefix_ids = names.token_ids[starts + np.arange(length)[:, None]]
    prefix = {name: names.token_features[name][prefix_ids] for name in _PREFIX_FEATURES}
    return {
        "length": np.full(len(starts), length),
        "family_rate": np.full(len(starts), names.family_rate),
        "is_short_list": np.full(len(starts), names.is_short),
        "first_compound_count": names.count_compound_parts(names.token_ids[starts]),
        "first_start_count": start_counts,
        "share_of_first": (sum_others(sizes) + sizes) / (start_counts + ~is_listed),
        "information": names.sum_information(starts, length),
        "max_information": prefix["information"].max(axis=0),
        "max_distinctive_information": (prefix["information"] * prefix["has_no_role"]).max(axis=0),
        **{f"prefix_{name}": prefix[name].max(axis=0) for name in ("is_type", "is_association", "is_foreign")},
        "min_root_share": prefix["root_share"].min(axis=0),
        **names.select_token_features("first", starts, FIRST_FEATURES),
        **names.select_token_features("last", starts + length - 1, _LAST_FEATURES),
        **own,
        "next_bigram_count": names.count_bigrams(next_elements) * has_next,
        "known_kind": known["kind"],
        "known_fame": known["fame"],
        "known_extensions": known["extensions"],
        "known_branch_kind": known_branch["kind"],
        "is_attested": is_attested,
        "other_is_attested": attested_counts > 0,
        "both_attested": is_attested & (attested_counts > 0),
        "cluster_count": cluster_counts,
        "other_branch_count": other_counts,
        "other_cluster_count": sum_others(cluster_counts),
        "other_clusters_per_branch": sum_others(cluster_counts) / other_counts,
        "other_known_branches": sum_others(known_branch["kind"] + known_branch["extensions"] > 0) / other_counts,
        "other_bare_count": sum_others(own["is_bare"] > 0),
        **{f"other_{name}": sum_others(values) / other_counts for name, values in own.items()},
    }


def _compute_tail_overlaps(names: NameList, forks: Forks) -> Float64Array:
    """Return for each entry the most informative token after its prefix that another branch also has, or 0."""
    tail_lengths = names.lengths[forks.entries] - forks.length
    token_ids = names.token_ids[concatenate_ranges(names.offsets[forks.entries] + forks.length, tail_lengths)]
    indices = np.repeat(np.arange(len(forks.entries)), tail_lengths)
    branches = forks.branch_of_entry[indices]
    is_listed = ~names.is_query[forks.entries][indices]
    leaders = find_first_occurrences(combine_hashes(names.stem_hashes[token_ids], forks.fork_of_branch[branches]))
    is_other = branches != branches[leaders]
    is_shared = (np.bincount(leaders, is_other & is_listed)[leaders] > 0) | (is_other & is_listed[leaders])
    is_shared &= names.token_features["is_association"][token_ids] == 0  # two clubs of one town are unrelated
    overlaps = np.zeros(len(forks.entries))
    np.maximum.at(overlaps, indices[is_shared], names.token_features["information"][token_ids[is_shared]].astype(float))
    return overlaps
