"""Render a dedupe run or a link run as one self-contained HTML page."""

from collections.abc import Callable

from matcher.errors import Diagnostic
from matcher.names.vocabulary.synonyms import build_synonym_table
from matcher.report.cluster_data import build_dedupe_data
from matcher.report.link_data import build_link_data
from matcher.report.render import render_page
from matcher.resolution.dedupe import DedupeRun
from matcher.resolution.link import LinkRun
from matcher.resolution.totals import convert_totals

__all__ = ["build_dedupe_data", "build_link_data", "render_page", "render_report"]


def render_report(run: DedupeRun | LinkRun, threshold: float, title: str, format_note: Callable[[str], str]) -> str:
    """Return an HTML document that works offline. `format_note` is applied to each note and warning."""
    if isinstance(run, LinkRun):
        data = build_link_data(run, threshold)
    else:
        lexicon = run.scored.table.names.lexicon
        synonyms = build_synonym_table(lexicon.vocabulary, lexicon.rules.affixes).to_pandas()
        totals = None if run.amounts is None else convert_totals(run.get_totals(run.get_clusters(threshold)))
        data = build_dedupe_data(run, threshold, synonyms, totals, run.amounts and run.amounts.column_name)
    notes = [format_note(note) for note in (*run.notes, *run.warnings) if not isinstance(note, Diagnostic)]
    return render_page(data, title, notes)
