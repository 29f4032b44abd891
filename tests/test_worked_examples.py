"""The textbook examples, number for number."""

import math

import numpy as np
import pandas as pd
import pytest

import matcher
from matcher import terms

X, Y, Z = COMPANIES = ["Apple Corporation, USA", "IBM (USA) Corporation", "Corp. Apple"]
TEXTBOOK = {"priors": False, "tf": "count", "idf": "ratio"}
COUNTS = [[0, 2, 2, 6, 8], [1, 2, 0, 0, 7], [3, 2, 0, 6, 8], [0, 0, 0, 0, 7]]
PLAYS = pd.DataFrame(
    [[1, 0, 7, 13], [114, 80, 62, 89], [36, 58, 1, 4], [20, 15, 2, 3]],
    ["battle", "good", "fool", "wit"],
    ["As You Like It", "Twelfth Night", "Julius Caesar", "Henry V"],
)
CONTEXTS = pd.DataFrame(
    [[0, 2, 8, 9, 442, 25], [0, 0, 0, 1, 60, 19], [0, 1670, 1683, 85, 5, 4], [0, 3325, 3982, 378, 5, 13]],
    ["cherry", "strawberry", "digital", "information"],
    ["aardvark", "computer", "data", "result", "pie", "sugar"],
)
TF = {
    "count": lambda tf, row: tf,
    "binary": lambda tf, row: tf > 0,
    "relative": lambda tf, row: tf / sum(row),
    "max": lambda tf, row: tf / max(row),
    "log": lambda tf, row: math.log(1 + tf),
}
IDF = {
    "none": lambda n, df: 1,
    "ratio": lambda n, df: n / df,
    "one-plus-log": lambda n, df: 1 + math.log(n / df),
    "log-ratio-plus-one": lambda n, df: math.log(n / df + 1),
    "smooth": lambda n, df: 1 + math.log((1 + n) / (1 + df)),
}


def to_approx(value):
    return pytest.approx(np.array(value), abs=5e-5)


@pytest.mark.parametrize("tf", TF)
@pytest.mark.parametrize("idf", IDF)
def test_every_weighting_follows_its_formula(tf, idf):
    document_frequencies = [2, 3, 1, 2, 4]
    expected = [
        [TF[tf](count, row) * IDF[idf](4, df) for count, df in zip(row, document_frequencies, strict=True)]
        for row in COUNTS
    ]
    assert terms.from_counts(COUNTS, tf=tf, idf=idf).matrix.toarray() == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    "settings",
    [
        {"shipped_rules": False},
        {"shipped_rules": False, "synonym_measure": "smith-waterman"},
        {"keep_legal_forms": True},
    ],
)
def test_three_companies(settings):
    if "synonym_measure" in settings:
        pytest.importorskip("Bio", reason="Smith-Waterman needs the notebook extra")
    matrix = terms.from_names(COMPANIES, **TEXTBOOK, **settings)
    usa = {"us": "usa"} if "keep_legal_forms" in settings else {}  # a shipped rule shortens it
    token_sets = [set(row.index[row > 0]) for _, row in matrix.to_frame().rename(columns=usa).iterrows()]
    assert token_sets == [{"apple", "corporation", "usa"}, {"ibm", "usa", "corporation"}, {"apple", "corporation"}]
    assert matrix.idf.rename(usa).to_dict() == {"apple": 1.5, "corporation": 1, "usa": 1.5, "ibm": 3}
    pairs, expected = [(X, Z), (X, Y), (Y, Z)], to_approx([0.7687, 0.3959, 0.1585])
    assert [matrix.cosine(a, b) for a, b in pairs] == expected
    assert [matcher.explain(a, b, among=COMPANIES, **TEXTBOOK, **settings).cosine for a, b in pairs] == expected


def test_corp_is_learned_without_a_rule_file():
    learned = matcher.Matches(COMPANIES, shipped_rules=False, priors=False).synonyms()
    assert learned[["word", "read_as"]].to_numpy().tolist() == [["corp", "corporation"]]
    assert round(matcher.explain("corp", "corporation").measures["Jaro-Winkler"], 3) == 0.873


def test_default_dedupe_joins_x_and_z_alone():
    x, y, z = matcher.dedupe(COMPANIES).cluster_id
    assert x == z != y


def test_whole_string_measures_are_led_astray():
    wrong, right = matcher.explain(X, Y, among=COMPANIES), matcher.explain(X, Z, among=COMPANIES)
    assert wrong.measures["edit distance"] < right.measures["edit distance"]
    assert wrong.measures["Jaro-Winkler"] > right.measures["Jaro-Winkler"]
    assert (wrong.measures["Jaccard"], right.measures["Jaccard"]) == (2 / 4, 1 / 4)
    assert wrong.cosine < right.cosine


def test_document_term_matrix():
    texts, order = ["I like databases", "I dislike databases"], ["i", "like", "dislike", "databases"]
    matrix = terms.from_texts(texts)
    assert matrix.select(columns=order).matrix.toarray().tolist() == [[1, 1, 0, 1], [1, 0, 1, 1]]
    assert (matrix.shape, matrix.matrix.nnz) == ((2, 4), 6)
    assert set(terms.from_texts(texts, stop_words=["I"]).columns) == {"like", "dislike", "databases"}
    assert set(terms.from_texts([*texts, "I like tea"], collocations=2).columns) == {*order, "tea", "i like"}


def test_weighted_matrix():
    matrix = terms.from_counts(COUNTS, idf="ratio")
    assert matrix.idf.to_numpy() == to_approx([2, 1.3333, 4, 2, 1])
    assert matrix.matrix.toarray() == to_approx(
        [[0, 2.6667, 8, 12, 8], [2, 2.6667, 0, 0, 7], [6, 2.6667, 0, 12, 8], [0, 0, 0, 0, 7]]
    )
    logged = matrix.weighted(tf="log", idf="one-plus-log")
    assert logged.matrix.toarray()[0] == to_approx([0, 1.4147, 2.6216, 3.2947, 2.1972])


def test_term_document_matrix():
    plays = terms.from_counts(PLAYS.T)
    assert plays.T.to_frame().to_dict() == PLAYS.to_dict()
    assert plays.nearest_terms("fool").term.iloc[0] == "wit"
    flat = plays.select(columns=["fool", "battle"])
    nearest = [flat.nearest(play).document.iloc[0] for play in PLAYS.columns]
    assert nearest == ["Twelfth Night", "As You Like It", "Henry V", "Julius Caesar"]


def test_term_term_matrix():
    texts = [f"{word} {context}" for (word, context), count in CONTEXTS.stack().items() for _ in range(count)]
    matrix = terms.from_texts([*texts, "aardvark"])
    for cooccurrences in (matrix.term_term(), matrix.term_term(window=4)):
        table = cooccurrences.select(rows=CONTEXTS.index, columns=CONTEXTS.columns)
        assert table.to_frame().to_dict() == CONTEXTS.to_dict()
    for table in (cooccurrences, terms.from_counts(CONTEXTS)):
        assert [table.nearest(word).iloc[0, 0] for word in ("cherry", "digital")] == ["strawberry", "information"]


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("reduce", [terms.lsi, terms.pca])
def test_fewer_dimensions_are_the_truncated_svd(reduce, dimensions):
    matrix = terms.from_counts(COUNTS, idf="ratio")
    dense = matrix.matrix.toarray()
    mean = dense.mean(axis=0) * (reduce is terms.pca)
    u, s, vt = np.linalg.svd(dense - mean, full_matrices=False)
    space = reduce(matrix, dimensions)
    signs = np.sign((space.terms.matrix * vt[:dimensions].T).sum(axis=0))
    assert space.documents.matrix * signs == to_approx((u * s)[:, :dimensions])
    assert space.terms.matrix * signs == to_approx((vt.T * s)[:, :dimensions])
    new = np.array([[1, 0, 2, 0, 3]])
    assert space.project(new).matrix * signs == to_approx((new * [2, 4 / 3, 4, 2, 1] - mean) @ vt[:dimensions].T)
