"""Formatting for notes, summaries and notebooks. It has no imports, so `matcher --help` can load it."""


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def replace_control_characters(text: str) -> str:
    """A terminal would interpret a control character as a command."""
    return "".join(character if character.isprintable() else " " for character in text)


def wrap_notebook_html(html: str) -> str:
    """Keep a notebook from typesetting the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
