import itertools
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import matcher
from matcher import MatcherError, terms

VENDORS = pd.read_csv(SAMPLE_DIRECTORY / "vendors.csv", keep_default_na=False)
WORDS = ["ash", "birch", "cedar", "elm", "fir", "oak"]
documents = st.lists(st.lists(st.sampled_from(WORDS), max_size=8), min_size=1, max_size=8).filter(any)
quick = settings(derandomize=True, deadline=None, max_examples=30)


def get_nonzero_values(matrix):
    return {labels: value for labels, value in matrix.to_frame().stack().items() if value}


@quick
@given(documents, documents)
def test_texts_agree_with_scikit_learn(old, new):
    old, new = ([" ".join(words) for words in each] for each in (old, new))
    oracle = TfidfVectorizer(ngram_range=(1, 2), stop_words=["elm"], norm=None)
    old.append("oak")
    expected = pd.DataFrame(oracle.fit_transform(old).toarray(), columns=oracle.get_feature_names_out())
    actual = terms.from_texts(old, idf="smooth", stop_words=["Elm"], collocations=1)
    assert sorted(actual.columns) == list(expected.columns)
    assert actual.select(columns=expected.columns).matrix.toarray() == pytest.approx(expected.to_numpy())
    transformed = actual.transform(new).select(columns=expected.columns)
    assert transformed.matrix.toarray() == pytest.approx(oracle.transform(new).toarray())


@quick
@given(documents, st.sampled_from([1, 2, 3, 10**9]))
def test_term_term_counts_agree_with_a_loop(texts, window):
    matrix = terms.from_texts([" ".join(words) for words in texts])
    expected_counts = Counter(
        (a, b)
        for words in texts
        for (i, a), (j, b) in itertools.permutations(enumerate(words), 2)
        if abs(i - j) <= window
    )
    assert get_nonzero_values(matrix.term_term(window=window)) == expected_counts
    assert get_nonzero_values(matrix.term_term()) == Counter(
        pair for words in texts for pair in itertools.permutations(set(words), 2)
    )


def test_a_long_text_keeps_its_words():
    text = "Plan A & B: the Café's U.S. menu.\n" * 100 + ",".join(["tea"] * 100)
    counts = terms.from_texts({"long": text, "blank": None}).to_frame()
    assert counts.loc["long"].to_dict() == dict.fromkeys(["plan", "a", "b", "the", "cafes", "us", "menu", "tea"], 100)
    assert not counts.loc["blank"].any()


def test_names_have_the_matchers_cosines():
    plain = VENDORS[VENDORS.name.str.fullmatch(r"[A-Za-z ]+") & ~VENDORS.name.str.contains(r"(?i)\b(?:dba|fka|aka)\b")]
    pairs, matrix = matcher.pairs(plain, threshold=0.01), terms.from_names(plain).weighted(unit=True).matrix
    assert (pairs.cosine < 0.99).sum() > 5
    actual = (matrix[pairs.left_row.to_numpy()] * matrix[pairs.right_row.to_numpy()]).sum(axis=1)
    assert actual == pytest.approx(pairs.cosine.to_numpy(), abs=1e-4)


def test_repeated_names_count_once_in_the_idf_and_blanks_keep_their_rows():
    names = ["Oak Foods Ltd", "N/A", "OAK FOODS LIMITED", None, "Bank of Oak"]
    matrix = terms.from_names(names, priors=False, idf="ratio")
    assert matrix.idf.to_dict() == {"bank": 2, "foods": 2, "oak": 1}
    assert matrix.matrix.sum(axis=1).tolist() == [3, 0, 3, 0, 3]
    assert get_nonzero_values(matrix.term_term(window=1).select(rows=["oak"])) == {
        ("oak", "foods"): 2,
        ("oak", "bank"): 1,
    }


def test_stop_words_are_read_as_names_are_and_a_filter_applies_to_new_names():
    names = ["Oak International Foods", "Elm Intl Foods 24"]
    matrix = terms.from_names(names, stop_words=["Intl."], keep=str.isalpha)
    assert list(matrix.columns) == ["elm", "foods", "oak"]
    assert matrix.search("Oak Intl Foods 365").cosine.iloc[0] == pytest.approx(1)


def test_search_reads_a_new_name_and_counts_its_unknown_words():
    matrix = terms.from_names(["Harrowgate Plumbing Ltd", "Millbrook Plumbing", "Quayside Bakers"])
    results = matrix.search("HARROWGTE PLUMBING LIMITED")
    assert (results.index.tolist(), results.cosine.iloc[0]) == ([0, 1], pytest.approx(1))
    assert matrix.search("Zyxwort Harrowgate Plumbing").cosine.iloc[0] < 0.9
    assert matrix.search("Zyxwort").empty and matrix.search("").empty


def test_nearest_agrees_with_dense_cosines():
    counts = np.random.default_rng(0).random((40, 9)).round(3)
    unit = counts / np.linalg.norm(counts, axis=1, keepdims=True)
    results = terms.from_counts(sparse.csr_array(counts)).nearest(7, count=5)
    assert results.index.tolist() == np.argsort(-unit @ unit[7])[1:6].tolist()
    assert results.cosine.to_numpy() == pytest.approx(unit[results.index] @ unit[7])


def test_a_table_of_new_counts_is_aligned_by_column_name():
    matrix = terms.from_counts(pd.DataFrame({"oak": [1, None], "elm": [2, 3]}), idf="ratio")
    assert get_nonzero_values(matrix.transform(pd.DataFrame({"elm": [5], "fir": [1], "oak": [1]}))) == {
        (0, "elm"): 5,
        (0, "oak"): 2,
    }


@pytest.mark.parametrize("build", [terms.from_names, terms.from_texts])
@pytest.mark.parametrize("blank_names", [[], ["", None, "?"]])
def test_no_words_make_an_empty_matrix(build, blank_names):
    matrix = build(blank_names, collocations=2)
    assert matrix.shape == (len(blank_names), 0)
    assert matrix.search("oak").empty
    assert matrix.term_term().shape == matrix.term_term(window=2).shape == (0, 0)
    assert "0 terms" in repr(matrix)


def test_a_large_matrix_shows_a_corner_and_is_never_made_dense():
    matrix = terms.from_counts(sparse.eye_array(100_000))
    assert "100,000 documents by 100,000 terms, of which 20 by 20 are shown" in matrix._repr_html_()
    with pytest.raises(MatcherError, match="too large"):
        matrix.to_frame()
    with pytest.raises(MatcherError, match="small window"):
        terms.from_counts(np.ones((1, 20_000))).term_term()


def test_labels_stay_text_in_html():
    html = terms.from_texts(["<b>oak</b>"])._repr_html_()
    assert "&lt;b&gt;oak" in html and "<b>" not in html


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: terms.from_counts([[1, -1]]), "negative"),
        (lambda: terms.from_counts(pd.DataFrame({"play": ["Hamlet"], "fool": [2]})), "only numbers"),
        (lambda: terms.from_counts([[1, 2]], terms=["a"]), "labels"),
        (lambda: terms.from_counts([[1, 2]], terms=["a", "a"]), "more than one column"),
        (lambda: terms.from_counts([[1, 2]]).term_term(window=2), "no word order"),
        (lambda: terms.from_texts(["oak"], idf="log"), "`idf` must be one of"),
        (lambda: terms.from_texts(["oak"], stop_words="english"), "list of words"),
        (lambda: terms.from_texts(["oak"], collocations=True), "how often"),
        (lambda: terms.from_texts(["oak"]).term_term(window=0), "`window` must be an integer of at least 1"),
        (lambda: terms.from_texts(["oak"]).nearest_terms("elm"), "no term 'elm'"),
        (lambda: terms.from_texts(["oak"]).search(["oak", "elm"]), "one document at a time"),
        (lambda: terms.measures(["ab", "cd"]), "pairs of texts"),
        (lambda: terms.measures([("a" * 10_001, "a")]), "too long"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(MatcherError, match=cause):
        call()


def test_without_the_extra_the_rest_works_and_the_error_names_it():
    script = """
import sys
sys.modules.update(matplotlib=None, Bio=None)
import matcher
assert "matcher.terms" not in sys.modules
matcher.terms.suggest_rules(["Oak Foods", "Oak Fds"]).to_toml()
assert "sklearn" not in sys.modules
for call in (matcher.terms.plots.idf_curves, lambda: matcher.dedupe(["Oak"], synonym_measure="smith-waterman")):
    try:
        call()
    except matcher.MatcherError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.count('pip install "company-matcher[notebook]"') == 2
