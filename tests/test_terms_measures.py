import pytest

import matcher
from matcher import terms

pytest.importorskip("Bio", reason="alignment needs the notebook extra")


def test_measures_have_their_known_values():
    table = terms.measures([("kitten", "sitting"), ("MARTHA", "Marhta"), ("Corp.", "Corporation"), ("mgt", "mgmt")])
    assert table["edit distance"].tolist() == [3, 2, 7, 1]
    assert table["Jaro-Winkler"].iloc[1:3].round(3).tolist() == [0.961, 0.873]
    # Two for a match, less one to open a gap and a half for each further letter of it.
    assert table["Smith-Waterman"].iloc[2:].tolist() == pytest.approx([8 / 8, (6 - 1) / 6])
    assert table["affine gap"].iloc[2:].tolist() == pytest.approx([(8 - 1 - 6 / 2) / 22, (6 - 1) / 8])


def test_case_accents_and_punctuation_do_not_count():
    assert terms.measures([("Café-Müller", "CAFE MULLER"), (None, "")]).to_numpy().tolist() == [[0, 1, 1, 1, 1]] * 2
    assert terms.measures([("abc", "xyz"), ("abc", "")]).to_numpy().tolist() == [[3, 0, 0, 0, 0]] * 2


def test_smith_waterman_learns_some_pairs_and_not_others():
    names = ["Oak Corporation", "Elm Corporation", "Oak Corp", "Ash Harbor", "Fir Harbor", "Yew Harbur"]

    def get_synonyms(measure):
        table = matcher.Matches(names, shipped_rules=False, priors=False, synonym_measure=measure).synonyms()
        return dict(zip(table.word, table.read_as, strict=True))

    assert get_synonyms("smith-waterman") == {"corp": "corporation"}
    assert get_synonyms("jaro-winkler") == {"corp": "corporation", "harbur": "harbor"}


def test_a_long_text_keeps_its_words():
    assert terms.measures([("oak elm " * 50, "oak, ash")]).Jaccard.tolist() == [1 / 3]
