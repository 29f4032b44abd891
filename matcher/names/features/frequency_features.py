"""The features that need no fuzzy alignment: the first stage's, and those from how many names contain each token."""

from typing import NamedTuple

import numpy as np

from matcher.names.features.pair_buffer import EQUAL, IGNORED, JOINED, MAX_UNMATCHED_TOKENS, TYPO
from matcher.names.features.string_features import add_string_features
from matcher.names.vocabulary.token_attributes import (
    IS_CJK_CHARACTER,
    IS_FUNCTION_WORD,
    IS_LEGAL_FORM_PREFIX,
    IS_NUMBER,
    IS_TYPO,
)
from matcher.runtime.arrays import Float32Array, Int64Array, Struct, StructArray
from matcher.runtime.jit import kernel_helper

SCREENING_FEATURES = (
    *("is_link", "min_token_count", "first_token_count", "equal_idf_sum", "equal_list_count"),
    *("min_unequal_count", "max_unequal_count", "min_unequal_idf", "min_length", "length_difference"),
    *("prefix_fraction", "suffix_fraction", "string_similarity", "missing_bytes"),
)
MAX_LIST_COUNT = 1000  # larger counts say more about the size of the list than about the token
_MAX_LOG_FREQUENCY = 20  # above that of any token in the background corpus
# A row moves to node `left_child + (row[feature] > threshold)`. A leaf is its own left child with an infinite
# threshold, so that a fixed number of steps needs no branch. `value` is the mean output of the training rows there.
NODE_DTYPE = np.dtype([("feature", "u4"), ("threshold", "f4"), ("left_child", "u4"), ("value", "f4")])


class Screen(NamedTuple):
    """A decision tree over SCREENING_FEATURES. It rejects a row whose leaf has a value below `min_value`."""

    nodes: StructArray  # NODE_DTYPE, the root first
    min_value: float


NO_SCREEN = Screen(np.array([(0, np.inf, 0, 0)], NODE_DTYPE), 0.0)


@kernel_helper
def is_screened_in(screen: Screen, features: Float32Array, row: int) -> bool:
    index = 0
    while screen.nodes[index].left_child != index:
        node = screen.nodes[index]
        index = node.left_child + (features[row, node.feature] > node.threshold)
    return bool(screen.nodes[index].value >= screen.min_value)


@kernel_helper
def add_screening_features(pair: Struct, left: Struct, middle: int, stop: int, is_link: bool, features: Struct) -> None:
    """Fill SCREENING_FEATURES from `pair`, in which only the equal tokens are matched."""
    tokens = pair.tokens
    query_count = 1 if is_link else 0
    equal_count = 0
    list_count = MAX_LIST_COUNT
    equal_idf = left_idf = right_idf = 0.0
    for index in range(middle):
        if tokens[index].match:
            equal_count += 1
            equal_idf += tokens[index].idf
            list_count = min(list_count, tokens[index].list_count + query_count)
        else:
            left_idf += tokens[index].idf
    for index in range(middle, stop):
        right_idf += 0.0 if tokens[index].match else tokens[index].idf
    features.is_link = is_link
    features.min_token_count = min(middle, stop - middle)
    features.min_unequal_count = min(middle, stop - middle) - equal_count
    features.max_unequal_count = max(middle, stop - middle) - equal_count
    features.min_unequal_idf = min(left_idf, right_idf)
    features.equal_idf_sum = equal_idf
    features.equal_list_count = list_count
    if tokens[0].hash == tokens[middle].hash:
        features.first_token_count = left.prefix_counts[0] + query_count
    add_string_features(pair, middle, stop, features)


@kernel_helper
def add_frequency_features(pair: Struct, middle: int, stop: int, query_count: int, features: Struct) -> None:
    """Add the extremes of the frequencies of the equal, the misspelled and the unmatched tokens.

    `query_count` is 1 if the list does not contain the left name, and is added to the counts of its tokens.
    """
    tokens = pair.tokens
    shared_count = unmatched_count = MAX_LIST_COUNT
    shared_frequency = unmatched_frequency = _MAX_LOG_FREQUENCY
    unmatched_percent = 100
    left_unmatched_count = right_unmatched_count = cjk_count = 0
    for index in range(stop):
        token = tokens[index]
        count = min(token.list_count + query_count * (index < middle or token.match == EQUAL), MAX_LIST_COUNT)
        frequency = token.log_background_frequency
        cjk_count += token.flags & IS_CJK_CHARACTER != 0
        if token.match in (EQUAL, JOINED):
            if not token.flags & IS_NUMBER:
                shared_count = min(shared_count, count)
                shared_frequency = min(shared_frequency, frequency)
        elif token.match == TYPO:
            features.typo_max_list_count = max(features.typo_max_list_count, count)
            features.typo_of_frequent_token += token.flags & IS_TYPO != 0
            features.typo_max_frequency = max(features.typo_max_frequency, frequency)
        elif token.match == IGNORED:
            features.ignored_count += 1
        elif not token.match:
            left_unmatched_count += index < middle
            right_unmatched_count += index >= middle
            features.extra_legal_form += token.legal_form != 0
            is_last = index == middle - 1 or index == stop - 1
            features.extra_at_end += is_last
            features.extra_form_prefix += is_last and token.flags & IS_LEGAL_FORM_PREFIX != 0
            if not token.flags & IS_FUNCTION_WORD:
                unmatched_count = min(unmatched_count, count)
                unmatched_percent = min(unmatched_percent, token.list_percent)
                unmatched_frequency = min(unmatched_frequency, frequency)
                features.extra_max_frequency = max(features.extra_max_frequency, frequency)
                features.extra_max_list_count = max(features.extra_max_list_count, count)
    features.shared_list_count = shared_count
    features.shared_frequency = shared_frequency
    if unmatched_frequency < _MAX_LOG_FREQUENCY:
        features.extra_min_list_count = unmatched_count
        features.extra_list_percent = unmatched_percent
        features.extra_min_frequency = unmatched_frequency
    features.min_unmatched_count = min(left_unmatched_count, right_unmatched_count)
    features.max_unmatched_count = max(left_unmatched_count, right_unmatched_count)
    features.cjk_fraction = cjk_count / stop
    features.first_token_frequency = min(tokens[0].log_background_frequency, tokens[middle].log_background_frequency)


@kernel_helper
def add_prefix_features(left: Struct, right: Struct, prefix_length: int, query_count: int, features: Struct) -> None:
    """Add how many names start with the pair's common prefix, and with what follows it in each name."""
    max_length = len(left.prefix_counts)
    features.common_prefix_tokens = prefix_length
    if prefix_length:
        level = min(prefix_length, max_length) - 1
        features.common_prefix_count = max(left.prefix_counts[level], right.prefix_counts[level]) + query_count
    if prefix_length < max_length:
        left_count = left.prefix_counts[prefix_length] + query_count if prefix_length < left.token_count else 0
        right_count = right.prefix_counts[prefix_length] if prefix_length < right.token_count else 0
        features.min_continuation_count = min(left_count, right_count)
        features.max_continuation_count = max(left_count, right_count)


@kernel_helper
def collect_unmatched_tokens(pair: Struct, stop: int, hashes: Int64Array, row: int) -> None:
    """Write the hashes of the last MAX_UNMATCHED_TOKENS unmatched tokens to `hashes[row]`, padded with 0."""
    count = 0
    for index in range(stop - 1, -1, -1):
        if not pair.tokens[index].match and count < MAX_UNMATCHED_TOKENS:
            hashes[row, count] = pair.tokens[index].hash
            count += 1
    for column in range(count, MAX_UNMATCHED_TOKENS):
        hashes[row, column] = 0
