import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from matcher import MatcherError, terms

FOOD, LAW = ["bakery", "bread", "cakes", "pastry"], ["legal", "solicitors", "notary", "counsel"]
NAMES = [f"{a} {b}" for trade in (FOOD, LAW) for a in trade for b in trade if a < b] + ["bakery bread cakes"]
IS_LAW = [name.split()[0] in LAW for name in NAMES]


@pytest.mark.parametrize("method", ["lsa", "plsa", "nmf", "lda", "k-means"])
@pytest.mark.parametrize("sample", [None, 200])
def test_topics_find_the_two_trades(method, sample):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(trade, 6)) for trade in [FOOD] * 200 + [LAW] * 100]
    result = terms.topics(terms.from_texts(texts, idf="smooth"), 2, method=method, sample=sample)
    top = [set(row) for row in result.top_terms(4).to_numpy()]
    assert top in ([set(FOOD), set(LAW)], [set(LAW), set(FOOD)])
    law = top.index(set(LAW))
    assert (result.documents.to_frame().to_numpy().argmax(axis=1) == law).tolist() == [False] * 200 + [True] * 100
    assert result.project("notary and legal counsel").to_frame().to_numpy().argmax() == law
    assert not result.project("unheard").matrix.any()


def test_lsi_finds_documents_that_share_no_word_with_the_query():
    matrix = terms.from_texts([*NAMES, "zinc"])
    space = terms.lsi(matrix, 2)
    result = space.search("notary", count=6)
    assert sorted(result.index) == np.flatnonzero(IS_LAW).tolist()
    assert len(matrix.search("notary")) == 3
    assert set(space.nearest_terms("bread").term) == set(FOOD) - {"bread"}
    # Zinc lies outside both dimensions, so only rounding could give it a direction.
    assert space.search("zinc").empty and space.nearest("zinc").empty and space.search("unheard").empty


@pytest.mark.parametrize("reduce", [terms.lsi, terms.pca])
def test_all_dimensions_keep_all_distances(reduce):
    counts = np.random.default_rng(0).integers(0, 5, (4, 7))
    points = reduce(terms.from_counts(counts), 4).documents.matrix
    assert np.linalg.norm(points - points[0], axis=1) == pytest.approx(np.linalg.norm(counts - counts[0], axis=1))


@pytest.mark.parametrize("reduce", [terms.lsi, terms.pca])
def test_a_matrix_too_large_to_be_dense_is_reduced(reduce):
    counts = sparse.diags_array(np.append([90.0, 50.0], np.ones(200_000)))
    assert np.abs(reduce(terms.from_counts(counts), 2).documents.matrix).argmax(axis=0).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: terms.lsi(terms.from_texts(NAMES), 9), "from 1 to 8"),
        (lambda: terms.lsi(terms.from_texts(["oak elm"])), "at least two documents"),
        (lambda: terms.lsi(NAMES), "from_names"),
        (lambda: terms.pca(terms.from_texts(["oak elm"] * 3), 1), "all alike"),
        (lambda: terms.topics(terms.from_texts(NAMES), 2, method="bert"), "must be one of"),
        (lambda: terms.topics(terms.from_texts(NAMES), 3, sample=2), "too few"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(MatcherError, match=cause):
        call()


def test_the_vectorizer_works_in_a_pipeline_cloned_and_pickled():
    pipeline = clone(make_pipeline(terms.NameVectorizer(idf="ratio", collocations=2), LogisticRegression(C=100)))
    assert pipeline.get_params()["namevectorizer__idf"] == "ratio"
    restored = pickle.loads(pickle.dumps(pipeline.fit(NAMES, IS_LAW)))
    new = ["Hartwell Solicitorrs LLP", "Hartwell BAKERY Ltd"]
    assert restored.predict(new).tolist() == [True, False]
    assert restored.predict_proba(new).tolist() == pipeline.predict_proba(new).tolist()


def test_the_vectorizer_gives_the_matrix_of_from_names_whatever_the_batch():
    names = [*NAMES, None, "Bread Bakery Ltd", "Bread Bakery Ltd"]
    vectorizer, matrix = terms.NameVectorizer(collocations=2), terms.from_names(names, collocations=2)
    expected = pytest.approx(matrix.weighted(unit=True).matrix.toarray())
    assert vectorizer.fit_transform(names).toarray() == expected
    assert sparse.vstack([vectorizer.transform([name]) for name in names]).toarray() == expected
    assert vectorizer.get_feature_names_out().tolist() == matrix.columns.tolist()
    assert 0 < np.linalg.norm(vectorizer.transform(["Hartwell Bakery"]).data) < 0.9


@pytest.mark.parametrize("column", ["supplier", ["supplier"]])
def test_the_vectorizer_takes_a_column_of_a_table(column):
    table = pd.DataFrame({"supplier": NAMES, "spend": 1})
    assert ColumnTransformer([("names", terms.NameVectorizer(), column)]).fit(table).transform(table).shape == (13, 8)


def test_an_unfitted_vectorizer_says_so():
    with pytest.raises(NotFittedError):
        terms.NameVectorizer().transform(NAMES)
