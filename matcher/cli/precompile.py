"""Compile the kernels that follow name parsing. A first run starts this subprocess and compiles the parser."""

import gc

import numpy as np

from matcher.api.matches import dedupe
from matcher.names.features.pair_buffer import PACKED_VARIANT_DTYPE, NameArrays
from matcher.names.vocabulary.token_attributes import TOKEN_DTYPE
from matcher.scoring.list_prior import build_dedupe_model
from matcher.scoring.model import load_builtin_model
from matcher.scoring.name_scorer import NameScorer


def compile_later_stages() -> None:
    # One name without variants: the kernels run, and compare nothing.
    names = NameArrays(
        offsets=np.zeros(2, np.int64),
        variants=np.empty(0, PACKED_VARIANT_DTYPE),
        token_ids=np.empty(0, np.int32),
        tokens=np.empty(0, TOKEN_DTYPE),
        letters=np.empty(0, np.uint8),
    )
    name_indices = np.zeros(1, np.int32)
    scorer = NameScorer(names, names, np.zeros((1, 1), np.int8), build_dedupe_model(load_builtin_model()))
    scorer.compute_log_odds(name_indices, name_indices)
    # An empty list runs the vocabulary and blocking kernels, and skips the parser.
    dedupe([], progress=False)


if __name__ == "__main__":
    gc.disable()
    compile_later_stages()
