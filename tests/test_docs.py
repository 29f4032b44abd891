"""The documentation is complete, its links lead somewhere, and its examples give the output shown."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import SAMPLE_DIRECTORY

from matcher.cli import run_command
from matcher.cli.commands import commands

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_blocks(page):
    """Return the language and the content of each Python, shell and output block."""
    return re.findall(r"(?ms)^```(python|sh|text)\n(.*?)^```", page.read_text("utf-8"))


def find_commands(shell_block):
    lines = re.findall(r"(?m)^matcher .*", shell_block.replace("\\\n", " "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


def has_examples(page):
    return any(
        language == "python" or find_commands(code) for language, code in find_blocks(page) if language != "text"
    )


def assert_excerpt_is_real(excerpt, printed_text):
    """Assert that the cells of each line, which two spaces separate, are in one line of output or of a CSV file."""
    actual_text = "\n".join([printed_text, *(path.read_text("utf-8") for path in Path().glob("*.csv"))])
    for line in excerpt.splitlines():
        pattern = ".*".join(map(re.escape, re.split(" {2,}", line.strip())))
        assert re.search(pattern, actual_text), line


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_and_give_the_output_shown(page, tmp_path, monkeypatch, capfd, request):
    if page.name == "notebooks.md":
        pytest.importorskip("Bio", reason="the page needs the notebook extra")
    if page.name == "spark.md":
        request.getfixturevalue("spark")
    shutil.copytree(SAMPLE_DIRECTORY, tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    scope = {}
    for language, code in find_blocks(page):
        if language == "python":
            exec(code, scope)
        elif language == "sh":
            for command in find_commands(code):
                assert run_command(command) == 0, command
        else:
            assert_excerpt_is_real(code, "".join(capfd.readouterr()))


def test_every_option_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    documented_flags = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
    options = [parameter.opts for command in commands.commands.values() for parameter in command.params]
    assert [flags for flags in options if flags[0].startswith("-") and documented_flags.isdisjoint(flags)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path


def test_the_api_reference_is_current():
    pytest.importorskip("pyspark", reason="the reference includes matcher.spark")
    tool = runpy.run_path(str(ROOT / "tools" / "build_api_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["build_page"](), "run tools/build_api_reference.py"
