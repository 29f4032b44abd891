"""Write docs/api.md from the public signatures and docstrings: python tools/build_api_reference.py"""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from matcher.api.scored_result import ScoredResult
from matcher.settings import Settings, insert_descriptions

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
MODULES = ("matcher", "matcher.read", "matcher.write", "matcher.spark", "matcher.terms")
RESULT_CLASSES = {"matcher": ("api.links.Links", "api.evaluation.Evaluation", "settings.Settings")}
LINE_LENGTH = 116
HEADER = """\
# API reference

`tools/build_api_reference.py` writes this page from the docstrings. [Commands](commands.md) describes the result
columns, and [Notebooks](notebooks.md) the plots.
"""


def format_signature(name: str, function: object) -> str:
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"
    return "```text\n" + textwrap.fill(text, LINE_LENGTH, subsequent_indent="    ") + "\n```"


def format_docstring(value: object) -> str:
    """Turn the indented sections of a Google-style docstring into lists."""
    docstring = value.__doc__ or ""
    if value is Settings:
        docstring = insert_descriptions(docstring + "\n\n    Args:\n        {options}", Settings)
    text = re.sub(r"\n {8,}", " ", inspect.cleandoc(docstring))
    text = re.sub(r"(?m)^ {4}([*\w]+(?:, \w+)*): ", r"- `\1`: ", text)
    text = re.sub(r"(?m)^(Returns:)\n {4}", r"\1 ", text)
    return re.sub(r"(?m)^ {4}", "", re.sub(r"(?m)^(\w+:)\n-", r"\1\n\n-", text))


def list_methods(value: object) -> Iterator[tuple[str, object]]:
    """Yield a class's attributes, and those that `Matches` and `Links` share."""
    for base in getattr(value, "__mro__", ()):
        if base in (value, ScoredResult):
            yield from vars(base).items()


def describe_member(name: str, value: object) -> Iterator[str]:
    yield f"### {name}"
    if inspect.isfunction(value) or inspect.isfunction(getattr(value, "__init__", None)) and "Args:" in value.__doc__:
        yield format_signature(name, value)
    yield format_docstring(value)
    for method_name, method in list_methods(value):
        if not method_name.startswith("_") and callable(getattr(value, method_name)) and method.__doc__:
            yield f"#### {name}.{method_name}"
            yield format_signature(method_name, getattr(value, method_name))
            yield format_docstring(method)


def build_page() -> str:
    blocks = [HEADER.rstrip()]
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        blocks.append(f"## {module_name}")
        members = {name: getattr(module, name) for name in module.__all__}
        for path in RESULT_CLASSES.get(module_name, ()):
            submodule, _, name = path.rpartition(".")
            members[name] = getattr(importlib.import_module(f"{module_name}.{submodule}"), name)
        for name, value in sorted(members.items(), key=lambda item: inspect.isclass(item[1])):
            if not inspect.ismodule(value):
                blocks += describe_member(name, value)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page(), "utf-8")
