"""End-to-end tests of the command line."""

import json
import logging
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY, read_csv

import matcher
from matcher.cli import run_command
from matcher.cli.messages import format_flag
from matcher.errors import Message, Parameter
from matcher.io.readers.table import read_table

pytestmark = pytest.mark.usefixtures("temporary_working_directory")
VENDORS = str(SAMPLE_DIRECTORY / "vendors.csv")
REGISTER = str(SAMPLE_DIRECTORY / "register.csv")
COMMAND = [sys.executable, "-m", "matcher"]


def test_dedupe_output_and_summary_match_the_python_api(capsys):
    assert run_command(["dedupe", VENDORS, "-o", "out.csv", "--summary", "run.json", "--synonyms", "words.csv"]) == 0
    expected = matcher.dedupe(read_csv(VENDORS))
    out, err = capsys.readouterr()
    assert read_csv("out.csv").cluster_id.equals(expected.cluster_id)
    clusters = expected.cluster_id.nunique()
    assert out == "" and "582 rows" in err and f"{clusters} clusters" in err and "Largest" in err and "Done in" in err
    assert "'name'" in err and "\r" not in err
    summary = json.loads(Path("run.json").read_text())
    assert (summary["rows"], summary["clusters"], summary["version"]) == (582, clusters, matcher.__version__)
    assert summary["options"]["threshold"] == 0.5 and {"read", "score", "cluster", "total"} <= set(summary["seconds"])
    assert summary["largest_clusters"][0]["cluster_size"] == expected.cluster_size.max()
    assert list(read_csv("words.csv"))[:2] == ["word", "read_as"]


def test_options_are_passed_to_settings():
    flags = "--no-priors --keep-legal-forms --no-shipped-rules --tf log --idf none --synonym-measure none --threads 1"
    assert run_command(["dedupe", REGISTER, "-o", "out.csv", "--summary", "run.json", *flags.split()]) == 0
    options = json.loads(Path("run.json").read_text())["options"]
    expected = {"priors": False, "keep_legal_forms": True, "shipped_rules": False, "tf": "log", "idf": "none"}
    assert options.items() >= {**expected, "synonym_measure": "none", "threads": 1}.items()


@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [
        (["dedupe", VENDORS, "--compare", "phone", "--compare", "tax_id:identifier"], "canonical_name"),
        (["pairs", VENDORS, "--id", "vendor_id"], "left_id"),
        (["link", VENDORS, REGISTER, "--ref-id", "company_id", "--top", "2", "--one-to-one"], "match_rank"),
        (["normalize", VENDORS], "ruskmoor brothers roofing"),
        (["explain", "Quillon Forge Inc", "Quillon Forge", "--among", VENDORS], "quillon"),
    ],
)
def test_quiet_command_prints_only_its_result(arguments, expected_output, capsys):
    assert run_command([*arguments, "--quiet"]) == 0
    out, err = capsys.readouterr()
    assert expected_output in out and err == ""


def test_evaluate_prints_the_metrics_of_the_python_api(capsys):
    assert (
        run_command(["dedupe", VENDORS, "-o", "out.xlsx"])
        == run_command(["evaluate", "out.xlsx", "--truth", "true_company"])
        == 0
    )
    expected = matcher.evaluate(matcher.dedupe(read_csv(VENDORS)), "true_company")
    assert capsys.readouterr().out == f"{expected}\n"
    assert 0.9 < expected.pairwise.f1 <= 1


@pytest.mark.parametrize(
    ("arguments", "expected_status", "cause"),
    [
        (["dedupe", "absent.csv"], 1, "absent.csv"),
        (["dedupe", VENDORS, "--name", "nme"], 1, "'name'"),
        (["dedupe", VENDORS, "--threshold", "7"], 1, "--threshold"),
        (["dedupe", VENDORS, "--threshold", "high"], 2, "--threshold"),
        (["dedupe", VENDORS, "--threads", "0"], 1, "--threads"),
        (["dedupe", VENDORS, "--bogus"], 2, "--bogus"),
        (["dedupe", VENDORS, "--rules", "absent.toml"], 1, "absent.toml"),
        (["dedupe", VENDORS, "--golden", "nowhere/golden.csv"], 1, "directory"),
        (["dedupe", VENDORS, "--golden", "out.csv"], 1, "two outputs"),
        (["dedupe", VENDORS, "--golden", VENDORS], 1, "input"),
        (["dedupe", VENDORS, "--review", "review.pdf"], 1, "must end in"),
        (["dedupe", VENDORS, "--changes", "changes.csv"], 2, "--previous"),
        (["dedupe", VENDORS, "--keep", "city:max"], 2, "--golden"),
        (["dedupe", VENDORS, "--previous", REGISTER], 1, "cluster_id"),
        (["dedupe", VENDORS, "--decisions", "absent.csv"], 1, "absent.csv"),
        (["link", VENDORS, REGISTER, "--ref-name", "nme"], 1, "--ref-name"),
        (["link", VENDORS, REGISTER, "--ref-id", "nr"], 1, "--ref-id"),
        (["link", VENDORS, REGISTER, "--ref-header-line", "0"], 1, "--ref-header-line"),
        (["link", VENDORS, REGISTER, "--top", "0"], 1, "--top"),
        (["link", VENDORS, REGISTER, "--ref-header-line", "1", "--ref-no-header"], 1, "with --ref-no-header"),
        (["link", "-", "-"], 1, "standard input"),
    ],
)
def test_error_is_one_line_and_creates_no_file(arguments, expected_status, cause, capsys):
    assert run_command([*arguments, "-o", "out.csv"]) == expected_status
    out, err = capsys.readouterr()
    assert out == "" and err.count("\n") == 1 and cause in err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_message"),
    [(KeyboardInterrupt, 130, "Interrupted"), (MemoryError, 1, "memory")],
)
def test_aborted_run_preserves_the_previous_output(error, expected_status, expected_message, monkeypatch, capsys):
    def raise_error(*arguments):
        raise error

    Path("out.csv").write_text("previous")
    monkeypatch.setattr("matcher.resolution.dedupe.score_list", raise_error)
    assert run_command(["dedupe", VENDORS, "-o", "out.csv"]) == expected_status
    assert expected_message in capsys.readouterr().err and Path("out.csv").read_text() == "previous"


def test_closed_pipe_exits_silently():
    Path("many.csv").write_text("name\n" + "Quillon Forge Inc\n" * 50_000)
    with subprocess.Popen(
        [*COMMAND, "dedupe", "many.csv", "-q"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().startswith(b'"name"')
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 141


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs job control")
def test_unbuffered_output_is_complete_after_a_suspension(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    Path("many.csv").write_text("name\n" + "Quillon Forge Inc\n" * 50_000)
    with subprocess.Popen([*COMMAND, "dedupe", "many.csv", "-q"], stdout=subprocess.PIPE) as process:
        start = process.stdout.read(1000)  # The rest exceeds the pipe's capacity, so the command is in a write.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        assert (start + process.stdout.read()).count(b"\n") == 50_001 and process.wait() == 0


def test_standard_input_with_a_cp1252_console(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = subprocess.run(
        [*COMMAND, "dedupe", "-"], input="name\nŁódź 公司\nŁódź 公司\n".encode(), capture_output=True
    )
    assert process.returncode == 0 and process.stdout.decode().count("Łódź 公司") == 4 and b"2 rows" in process.stderr
    assert "\\u0141ód\\u017a \\u516c\\u53f8" in process.stderr.decode("cp1252")


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from matcher.cli import run_command; "
        "run_command(['dedupe', '--help']); run_command(['--version']); print(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--threshold" in words and matcher.__version__ in words
    assert not {"numpy", "pandas", "numba", "pyarrow", "scipy"} & set(words)


@pytest.mark.parametrize("flag", ["--review", "-o", "--golden", "--report"])
@pytest.mark.parametrize("name", ["review.csv", "review.xlsx"])
def test_file_with_decisions_is_never_overwritten(flag, name, capsys):
    arguments = ["dedupe", VENDORS, "--threshold", "0.97", "--review", name]
    assert run_command(arguments) == run_command(arguments) == 0
    review = read_table(name).frame
    review.loc[1, "decision"] = "no"
    (review.to_excel if name.endswith("xlsx") else review.to_csv)(name, index=False)
    saved = Path(name).read_bytes()
    assert run_command(["dedupe", VENDORS, flag, name]) == 1
    assert "contains decisions" in capsys.readouterr().err and Path(name).read_bytes() == saved


def test_input_with_a_decision_column_can_be_run_twice():
    Path("loans.csv").write_text("name,decision\nQuillon Forge,yes\n")
    assert (
        run_command(["dedupe", "loans.csv", "-o", "out.csv"])
        == run_command(["dedupe", "loans.csv", "-o", "out.csv"])
        == 0
    )


@pytest.mark.parametrize("options", [["--id", "vendor_id"], ["--compare", "postcode", "--compare", "phone"], []])
def test_three_monthly_runs(options):
    """Run, review, add and drop rows, and rerun. No decision is lost, and no unchanged cluster changes its id."""
    vendors = read_csv(VENDORS)
    decisions = []
    previous = None
    seen_ids = set()
    vendors["vendor_id"] = vendors.vendor_id.str.replace("V", "00")
    for month in range(3):
        vendors[40 * month : 450 + 60 * month].sample(frac=1, random_state=month).to_csv("vendors.csv", index=False)
        arguments = ["dedupe", "vendors.csv", "--threshold", "0.97", "-o", f"result{month}.csv", *options]
        arguments += ["--review", f"review{month}.csv", "--golden", "golden.csv"]
        if month:
            arguments += ["--previous", f"result{month - 1}.csv", "--changes", "changes.csv"]
            arguments += [f"--decisions=review{past}.csv" for past in range(month)]
        assert run_command(arguments) == 0
        result = read_csv(f"result{month}.csv").set_index("vendor_id")
        review = read_csv(f"review{month}.csv")
        clusters = {cluster_id: frozenset(rows) for cluster_id, rows in result.groupby("cluster_id").groups.items()}
        assert sorted(read_csv("golden.csv").cluster_id) == sorted(clusters)

        review_pairs = [
            tuple(find_row_id(result, review_row, side) for side in ("left", "right"))
            for _, review_row in review.iterrows()
        ]
        applicable_decisions = [(pair, is_match) for pair, is_match in decisions if set(pair) <= set(result.index)]
        assert len(applicable_decisions) > 3 or not month
        for (left, right), is_match in applicable_decisions:
            assert (result.cluster_id[left] == result.cluster_id[right]) == is_match
            assert (left, right) not in review_pairs
        if previous:
            unchanged = {cluster_id: rows for cluster_id, rows in previous.items() if rows in clusters.values()}
            assert len(unchanged) > 100 and unchanged.items() <= clusters.items()
            assert not (clusters.keys() - previous.keys()) & seen_ids
            changes = read_csv("changes.csv")
            assert set(changes.cluster_id) >= clusters.keys() - previous.keys()
            assert set(changes.previous_cluster_id) >= previous.keys() - clusters.keys()
        previous = clusters
        seen_ids |= clusters.keys()

        # The reviewer is always correct, and their spreadsheet saves with semicolons and without leading zeros.
        true_labels = [result.true_company[left] == result.true_company[right] for left, right in review_pairs]
        decisions += zip(review_pairs, true_labels, strict=True)
        review = review.assign(decision=["Ja" if is_match else "N" for is_match in true_labels])
        review.replace(r"^0+(\d+)$", r"\1", regex=True).to_csv(f"review{month}.csv", sep=";", index=False)


def find_row_id(result, review_row, side):
    if f"{side}_id" in review_row:
        return review_row[f"{side}_id"]
    for column_name in ("name", "postcode", "phone"):
        result = (
            result[result[column_name] == review_row[f"{side}_{column_name}"]]
            if f"{side}_{column_name}" in review_row
            else result
        )
    return result.index.max()


def test_suggest_rules_prints_valid_rules(capsys):
    assert run_command(["suggest-rules", VENDORS, "--quiet"]) == 0
    out, err = capsys.readouterr()
    assert tomllib.loads(out)["abbreviations"].items() >= {"medical": ["med"], "freight": ["frieght"]}.items()
    assert err == ""


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("header_line"), "--header-line"),
        (Parameter("header", True), "--header"),
        (Parameter("shipped_rules", False), "--no-shipped-rules"),
        (Parameter("ref_header", False), "--ref-no-header"),
        (Parameter("level", "site"), "--level site"),
        (Parameter("threads", 0), "--threads 0"),
    ],
)
def test_parameters_are_formatted_as_flags(parameter, expected):
    assert format_flag(parameter) == expected


def test_reader_notes_name_each_input_flag_and_keep_file_names(capsys):
    Path("queries.csv").write_text("Quillon Forge\n")
    Path("a --header.csv").write_text("Quillon Forge Inc\n")
    assert run_command(["link", "queries.csv", "a --header.csv", "-o", "out.csv", "--summary", "run.json"]) == 0
    expected = [
        "queries.csv: read line 1 as data; if it names columns, use --header.",
        "a --header.csv: read line 1 as data; if it names columns, use --ref-header.",
    ]
    assert json.loads(Path("run.json").read_text())["notes"] == expected
    assert set(expected) <= set(capsys.readouterr().err.splitlines())


def test_warnings_name_flags_on_stderr_and_in_the_summary_and_report(monkeypatch, capsys):
    class MatchesWithWarning(matcher.Matches):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.run.input_warnings.append(Message("Use ", Parameter("priors", False), "."))
            logging.getLogger("matcher.review").warning(self.warnings[-1])

    monkeypatch.setattr(matcher, "Matches", MatchesWithWarning)
    outputs = ["-o", "out.csv", "--summary", "run.json", "--report", "report.html"]
    assert run_command(["dedupe", REGISTER, "--quiet", *outputs]) == 0
    assert capsys.readouterr().err == "Use --no-priors.\n"
    assert json.loads(Path("run.json").read_text())["warnings"] == ["Use --no-priors."]
    assert "Use --no-priors." in Path("report.html").read_text("utf-8")


def test_a_merge_on_an_identifier_alone_is_written_for_review(tmp_path):
    (tmp_path / "in.csv").write_text("name,tax_id\nNorvale Plastics Ltd,04812377\nBrellix Dining LLC,04812377\n")
    arguments = [str(tmp_path / "in.csv"), "--compare", "tax_id", "--review", str(tmp_path / "review.csv")]
    assert run_command(["dedupe", *arguments]) == 0
    assert pd.read_csv(tmp_path / "review.csv").merged.tolist() == ["yes"]
