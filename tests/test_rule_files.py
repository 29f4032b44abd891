import pytest

import matcher


@pytest.fixture
def normalize_with_rules(tmp_path):
    def normalize(text, name):
        path = tmp_path / "rules.toml"
        path.write_text(text, "utf-8-sig")
        row = matcher.normalize([name], rules=path).iloc[0]
        return row.normalized, row.legal_form

    return normalize


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ('[abbreviations]\n"Intl Paper" = ["IP"]', "IP Mills", ("international paper mills", "")),
        ('[abbreviations]\ninternal = ["Intl"]', "Intl Audit", ("internal audit", "")),
        ('[abbreviations]\nintl = ["International"]', "International Intl", ("intl intl", "")),
        ('[legal_forms.zrl]\nspellings = ["Z.R.L."]', "Acme ZRL", ("acme", "zrl")),
        ('[legal_forms.gmbh]\nspellings = ["GmbHx"]', "Acme GmbHx", ("acme", "gmbh")),
        ('[legal_forms.gmbh]\nspellings = ["GmbHx"]', "Acme GmbH", ("acme", "gmbh")),
        ('[words]\nstop_words = ["vendor"]', "Vendor Acme", ("acme", "")),
        ('[words]\nplaceholders = ["Petty Cash"]', "petty cash", ("", "")),
        ("[patterns.vendor_code]\nregex = '^v\\d+:'", "V12: Acme Ltd", ("acme", "ltd")),
        ("[patterns.swap]\nregex = '(.+)\\|(.+)'\nreplacement = '\\2 \\1'", "Mills|Acme", ("acme mills", "")),
        ("[patterns.x]\nregex = 'müll'\nunless = 'gmbh'", "Acme MÜLL GmbH", ("acme mull", "gmbh")),
        ("[patterns.x]\nregex = 'müll'\nunless = 'gmbh'", "Acme MÜLL", ("acme", "")),
        ("[patterns.x]\nregex = 'acme'\ntrigger = 'ltd'", "Acme Mills", ("acme mills", "")),
        ("[patterns.x]\nregex = 'acme'\ntrigger = 'ltd'", "Acme Mills Ltd", ("mills", "ltd")),
        ("[patterns.everything]\nregex = '.+'", "Acme", ("acme", "")),
        ("[patterns.empty_match]\nregex = 'x*'\nreplacement = ''", "Axcme", ("acme", "")),
        ("[patterns.exponential]\nregex = '^(a+)+$'", "a" * 50 + "b", ("a" * 50 + "b", "")),
        ('[off]\npatterns = ["card_processor"]', "SQ *Acme", ("sq acme", "")),
        ('[affixes]\nprefixes = ["Intl Pay"]', "International Pay Acme Ltd", ("acme", "ltd")),
        ('[affixes]\nchains = ["Acme"]', "Acme (Lamesa)", ("acme", "")),
        ('[off]\nlegal_forms = ["spa"]', "Grand Hotel Spa", ("grand hotel spa", "")),
        ('[off]\nabbreviations = ["Intl"]', "Intl Mfg", ("intl manufacturing", "")),
        ('[off]\nwords = ["Unknown"]', "Unknown", ("unknown", "")),
    ],
)
def test_rule_file_extends_overrides_and_disables_rules(normalize_with_rules, text, name, expected):
    assert normalize_with_rules(text, name) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[words]\n\ngeneric = [oops", "line 3"),
        ('# abbrevations\n\n[abbrevations]\na = ["b"]', "line 3.*did you mean 'abbreviations'"),
        ('[abbreviations]\none = ["a"]\ntwo = "b"', "line 3.*list of strings"),
        ('[legal_forms.x]\nspellings = ["X"]\nposition = "middle"', "line 3.*'middle' is not a position"),
        ('[legal_forms.x]\nposition = "end"', "line 1.*needs spellings"),
        ('[off]\nlegal_forms = [\n"gmbhh"]', "line 3.*did you mean 'gmbh'"),
        ("\n[patterns.x]\nregex = '(a'", "line 2.*'x' is invalid.*missing"),
        ("[patterns.x]\nregex = 'a(?=b)'", "line 1.*'x' is invalid"),
        ("[patterns.x]\nregex = 'a'\nreplacement = '\\1'", "line 1.*'x' is invalid"),
        ("[patterns.x]\nregex = 'a'\nreplace = 'b'", "line 3.*did you mean 'replacement'"),
        ("[patterns.x]\nregex = '^\\C'", "line 1.*single bytes"),
        ("[off]\npatterns = ['regex']", "line 2.*not among the built-in patterns"),
        ("[patterns]\nx = 'a'", "line 2.*table with a regex"),
        ('[numbers]\nten = ["X"]\n[words]\ngenric = []', "line 2.*digits.*line 4.*generic"),
    ],
)
def test_error_reports_its_line_number(normalize_with_rules, text, message):
    with pytest.raises(matcher.MatcherError, match=message):
        normalize_with_rules(text, "Acme")


def test_missing_file_error_names_the_path():
    with pytest.raises(matcher.MatcherError, match="nowhere.toml"):
        matcher.dedupe(["Acme"], rules="nowhere.toml")
