"""string_grouper 0.8 with its default settings and every core. It runs in an environment of its own."""

import sys
import time

import pandas as pd

job, cores, *paths = sys.argv[1:]

if job == "cosine":
    from scipy import sparse
    from sp_matmul_rs import sp_matmul_topn

    matrix = sparse.load_npz(paths[0])
    start = time.perf_counter()
    sp_matmul_topn(matrix, matrix.T.tocsr(), top_n=20, threshold=0.8, sort=True, n_threads=int(cores))
    print(time.perf_counter() - start)
else:
    from string_grouper import group_similar_strings, match_most_similar

    table, *reference = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths[:-1])
    if job == "dedupe":
        result = group_similar_strings(table["name"], number_of_processes=int(cores))
    else:
        result = match_most_similar(reference[0]["name"], table["name"], number_of_processes=int(cores))
    pd.concat([table, result], axis=1).to_csv(paths[-1], index=False)
