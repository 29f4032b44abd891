"""The documentation is complete, its links lead somewhere, and its examples run."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from matcher.cli import run_command
from matcher.cli.commands import commands

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_examples(page):
    """Yield each Python block, and each `matcher` command of a shell block."""
    for language, code in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text("utf-8")):
        if language == "python":
            yield code
        else:
            lines = re.findall(r"(?m)^matcher .*", code.replace("\\\n", " "))
            yield from (shlex.split(line, comments=True)[1:] for line in lines)


@pytest.mark.parametrize("page", [page for page in PAGES if any(find_examples(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if page.name == "notebooks.md":
        pytest.importorskip("Bio", reason="the page needs the notebook extra")
    if page.name == "spark.md":
        request.getfixturevalue("spark")
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    scope = {}
    for example in find_examples(page):
        if isinstance(example, str):
            exec(example, scope)
        else:
            assert run_command(example) == 0, example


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
