"""The command preserves users' files: their bytes, their decisions, and the previous outputs."""

import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY

import matcher
from matcher.cli import run_command
from matcher.read import read_table
from matcher.write import write_table

pytestmark = pytest.mark.usefixtures("temporary_working_directory")
VENDORS = str(SAMPLE_DIRECTORY / "vendors.csv")
REVIEW_COMMAND = ["dedupe", VENDORS, "--threshold", "0.97", "-o", "out.csv", "--review"]
NAMES_BY_CODE_PAGE = {
    "cp1250": ["SPÓŁKA ZIELONA", "SPÓŁKA BRZOZA", "ŻÓŁTY MŁYN"],
    "cp1251": ["Северная Звезда", "Волга Ресурс"],
    "cp1252": ["Genève Horlogerie", "Müller Bäckerei"],
    "cp1253": ["Ελληνικά Αέρια", "Αφοί Νικολάου"],
    "cp1254": ["Işık Gıda", "Doğan İnşaat Şirketi"],
    "cp1255": ["אלון תעשיות", "כרמל בניה"],
    "cp1256": ["شركة النور", "مصنع الأمل"],
    "cp1257": ["Šiaulių Ąžuolas", "Rīgas Ķieģeļi"],
    "cp874": ["บริษัท แสงทอง จำกัด", "โรงงานสยาม"],
    "cp932": ["株式会社山田製作所", "さくら商事"],
    "cp949": ["한빛물산 주식회사", "새솔전자"],
    "cp950": ["臺灣晨光股份有限公司", "遠山實業"],
    "gb18030": ["北京晨光有限公司", "远山实业"],
}


def write_names(path, names, encoding):
    Path(path).write_bytes("".join(f"{line}\n" for line in ["name", "Quillon Forge", *names]).encode(encoding))


@pytest.mark.parametrize(("code_page", "names"), NAMES_BY_CODE_PAGE.items())
def test_csv_result_keeps_the_bytes_of_any_code_page(code_page, names, capsys):
    write_names("in.csv", names, code_page)
    assert run_command(["dedupe", "in.csv", "-o", "out.csv", "-q"]) == 0
    assert pd.read_csv("out.csv", encoding=code_page)["name"].tolist()[1:] == names
    assert capsys.readouterr().err == ""


def test_explicit_encoding_gives_utf8_without_a_warning(capsys):
    write_names("in.csv", NAMES_BY_CODE_PAGE["cp1257"], "cp1257")
    assert run_command(["dedupe", "in.csv", "--encoding", "cp1257", "-o", "out.csv", "-q"]) == 0
    assert pd.read_csv("out.csv", encoding="utf-8-sig")["name"].tolist()[1:] == NAMES_BY_CODE_PAGE["cp1257"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (["dedupe", "in.csv", "-o", "out.xlsx"], "--encoding"),
        (["dedupe", "in.csv", "-o", "out.csv", "--report", "report.html"], "--encoding"),
        (["link", "unicode.csv", "in.csv", "-o", "out.csv"], "--ref-encoding"),
    ],
)
def test_transcoding_names_the_code_page_and_a_name_even_when_quiet(arguments, flag, capsys):
    write_names("in.csv", ["Северная Звезда"] * 3, "cp1251")
    write_names("unicode.csv", ["Łódź"], "utf-8")
    assert run_command([*arguments, "-q"]) == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert "cp1251" in warning and "'Северная Звезда'" in warning and flag in warning


def test_ascii_queries_share_the_reference_code_page():
    write_names("queries.csv", ["Muller Backerei"], "ascii")
    write_names("reference.csv", ["Müller Bäckerei"], "cp1252")
    assert run_command(["link", "queries.csv", "reference.csv", "-o", "out.csv", "-q"]) == 0
    assert "Müller Bäckerei".encode("cp1252") in Path("out.csv").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf8_file_with_an_appended_legacy_row_is_rejected(encoding, capsys):
    write_names("in.csv", ["Łódź Młyn", "Müller"], encoding)
    with open("in.csv", "ab") as stream:
        stream.write("Société Générale\n".encode("cp1252"))
    assert run_command(["dedupe", "in.csv", "-o", "out.csv", "-q"]) == 1
    assert "mixes encodings: line 5 is the first" in capsys.readouterr().err


def test_decisions_are_decoded_in_the_input_code_page():
    write_names("in.csv", ["Северная Звезда", "Волга Ресурс", "Alfa ё", "Omega ё"], "cp1251")
    Path("decisions.csv").write_bytes("decision,left_name,right_name\nyes,Alfa ё,Omega ё\n".encode("cp1251"))
    assert run_command(["dedupe", "in.csv", "--decisions", "decisions.csv", "-o", "out.csv", "-q"]) == 0
    assert pd.read_csv("out.csv", encoding="cp1251").cluster_size.tolist() == [1, 1, 1, 2, 2]


@pytest.mark.parametrize("options", [[], ["--encoding", "cp1251"]])
@pytest.mark.parametrize("command", [["dedupe", "in.csv"], ["link", "in.csv", "in.csv"]])
def test_parents_are_decoded_in_the_input_code_page(command, options):
    write_names("in.csv", ["Северная Звезда", "Волга Ресурс", "Alfa ё", "Omega ё"], "cp1251")
    Path("parents.csv").write_bytes("name,parent\nAlfa ё,Omega ё\n".encode("cp1251"))
    assert run_command([*command, *options, "--parents", "parents.csv", "-o", "out.parquet", "-q"]) == 0
    assert pd.read_parquet("out.parquet").group_name.tolist()[-2:] == ["Omega ё", "Omega ё"]


def test_reader_options_apply_to_decisions_and_previous_files(capsys):
    write_names("in.csv", ["Talmora"], "ascii")
    assert run_command(["dedupe", "in.csv", "-o", "previous.csv"]) == 0
    Path("previous.csv").write_text(Path("previous.csv").read_text().replace(",", "~"))
    with pd.ExcelWriter("decisions.xlsx") as writer:
        for answer in ("no", "yes"):
            decision = {"decision": answer, "left_name": "Quillon Forge", "right_name": "Talmora"}
            pd.DataFrame([decision]).to_excel(writer, sheet_name=answer, index=False)
    arguments = ["dedupe", "in.csv", "-o", "out.csv", "--decisions", "decisions.xlsx"]
    assert run_command(arguments) == 1
    assert "--decisions-sheet" in capsys.readouterr().err
    arguments += ["--decisions-sheet", "yes", "--previous", "previous.csv", "--previous-separator", "~"]
    assert run_command(arguments) == 0
    assert pd.read_csv("out.csv").cluster_size.tolist() == [2, 2]


def write_answer_on_copied_sheet(workbook):
    workbook.copy_worksheet(workbook.active)["A2"] = "no"


def write_answer_on_hidden_sheet(workbook):
    write_answer_on_copied_sheet(workbook)
    workbook.worksheets[1].sheet_state = "hidden"


def write_answer_in_hidden_row(workbook):
    workbook.active["A2"] = "no"
    workbook.active.row_dimensions[2].hidden = True


def overwrite_merged_cell(workbook):
    cell = workbook.active.cell(2, [header.value for header in workbook.active[1]].index("merged") + 1)
    cell.value = "no" if cell.value == "yes" else "yes"


@pytest.mark.parametrize(
    "edit",
    [write_answer_on_copied_sheet, write_answer_on_hidden_sheet, write_answer_in_hidden_row, overwrite_merged_cell],
)
def test_answered_workbook_is_not_overwritten(edit):
    assert run_command([*REVIEW_COMMAND, "review.xlsx"]) == 0
    workbook = openpyxl.load_workbook("review.xlsx")
    edit(workbook)
    workbook.save("review.xlsx")
    expected = Path("review.xlsx").read_bytes()
    assert run_command([*REVIEW_COMMAND, "review.xlsx"]) == run_command(["dedupe", VENDORS, "-o", "review.xlsx"]) == 1
    assert Path("review.xlsx").read_bytes() == expected


def test_csv_with_an_answer_typed_over_merged_is_not_overwritten():
    assert run_command([*REVIEW_COMMAND, "review.csv"]) == 0
    Path("review.csv").write_text(Path("review.csv").read_text("utf-8").replace('"no"', '"yes"', 1), "utf-8")
    assert run_command([*REVIEW_COMMAND, "review.csv"]) == 1


@pytest.mark.parametrize("path", ["review.csv", "review.xlsx"])
def test_unanswered_review_is_replaced_after_options_change(path):
    assert run_command([*REVIEW_COMMAND, path]) == run_command([*REVIEW_COMMAND, path, "--threshold", "0.3"]) == 0


def test_failure_of_a_later_output_leaves_every_output_unchanged(monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("matcher.io.writers.table.write_workbook", raise_disk_full)
    Path("out.csv").write_text("previous")
    assert run_command(["dedupe", VENDORS, "-o", "out.csv", "--golden", "golden.xlsx"]) == 1
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"out.csv": "previous"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and named pipes")
@pytest.mark.slow
def test_sigterm_deletes_temporary_files():
    os.mkfifo("golden.csv")  # With no reader, the command blocks here after writing its first output.
    command = [sys.executable, "-m", "matcher", "dedupe", VENDORS, "-o", "out.csv", "--golden", "golden.csv", "-q"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not has_written_temporary_file():
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir() == ["golden.csv"]


def has_written_temporary_file():
    with suppress(FileNotFoundError):  # the probe that checks write access
        return any(path.stat().st_size for path in Path().glob(".*.part"))


def test_spreadsheet_errors_are_not_names():
    errors = ["#NUM!", "#SPILL!", "#NV", "#WERT!", "#¡VALOR!", "#VALEUR!", "#ЗНАЧ!", "#N/D", "#Н/Д", "#NAAM?", "#YOK"]
    assert matcher.dedupe(errors * 2).cluster_size.max() == 1
    assert matcher.dedupe(["#1 Plumbing", "#Hashtag"] * 2).cluster_size.min() == 2


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("iso8859-2", ["Śląskie Zakłady Mięsne", "Przedsiębiorstwo Usług Leśnych", "Spółdzielnia Związkowa"]),
        ("euc_jp", ["株式会社山田製作所", "さくら商事株式会社", "東京電気工業有限会社"]),
        ("koi8-r", ["Северная Звезда", "Волжский завод строительных материалов"]),
    ],
)
def test_encodings_other_than_windows_code_pages_are_detected(encoding, names):
    write_names("in.csv", names, encoding)
    assert read_table("in.csv").frame["name"].tolist()[1:] == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_option_does_not_override_unicode(encoding):
    write_names("in.csv", ["Bäckerei Müller"], encoding)
    assert read_table("in.csv", encoding="cp1252").frame["name"][1] == "Bäckerei Müller"


def test_appended_result_has_its_own_code_page():
    names = ["Spółka Żółty Młyn", "Zakłady Mięsne Łuków", "Boulangerie Lefèvre", "Société Générale des Crèmes"]
    write_names("jan.csv", names[:2], "cp1250")
    write_names("feb.csv", names[2:], "cp1252")
    assert run_command(["dedupe", "jan.csv", "-o", "previous.csv"]) == 0
    assert run_command(["dedupe", "feb.csv", "--previous", "previous.csv", "--append", "-o", "out.csv"]) == 0
    assert set(names) < set(pd.read_csv("out.csv", encoding="utf-8-sig")["name"])


def test_index_names_an_assumed_code_page_even_when_quiet(capsys):
    write_names("in.csv", ["Северная Звезда"] * 3, "cp1251")
    assert run_command(["index", "in.csv", "-o", "in.index", "-q"]) == 0
    assert "cp1251" in capsys.readouterr().err


@pytest.mark.parametrize("output_path", ["parts/part-0.parquet", "parts/new.csv"])
def test_output_inside_an_input_directory_is_rejected(output_path, capsys):
    Path("parts").mkdir()
    pd.DataFrame({"name": ["Quillon Forge"]}).to_parquet("parts/part-0.parquet")
    assert run_command(["dedupe", "parts", "-o", output_path]) == 1
    assert "inside the input parts" in capsys.readouterr().err


def test_workbook_is_written_without_a_temporary_directory(monkeypatch):
    write_names("in.csv", [], "ascii")
    monkeypatch.setenv("TMPDIR", "missing")
    if sys.platform != "win32":
        with pytest.raises(matcher.MatcherError, match="temporary directory .* is missing or full"):
            write_table(pd.DataFrame({"name": ["Quillon Forge"]}), "out.xlsx")
    assert run_command(["dedupe", "in.csv", "-o", "out.xlsx"]) == 0
