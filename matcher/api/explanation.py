"""Explain why two names do or do not match."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from matcher.api.matches import Matches
from matcher.blocking.name_candidates import compute_name_cosines
from matcher.errors import MatcherError, Parameter, validate_keywords
from matcher.io.tables.column_lookup import find_column, find_name_column
from matcher.io.tables.conversion import TableLike, to_frame, to_strings
from matcher.io.tables.formatting import wrap_notebook_html
from matcher.names.encoder import EncodedNames
from matcher.names.features.definitions import FEATURE_GROUPS, FEATURES
from matcher.names.features.pair_buffer import MATCH_LABELS
from matcher.names.normalization.trace import describe_applied_rules
from matcher.names.vocabulary.string_measures import compute_string_measures
from matcher.names.vocabulary.tfidf import compute_tfidf_vectors
from matcher.names.vocabulary.token_attributes import PART_LABELS
from matcher.names.vocabulary.weighting import SparseRows
from matcher.options import ExplainOptions
from matcher.runtime.arrays import IntArray
from matcher.runtime.parallel import create_workers
from matcher.scoring.name_scorer import (
    DESCRIPTIONS,
    BestVariantPairs,
    NameScorer,
    describe_differences,
    find_group_reasons,
    sum_by_group,
)
from matcher.scoring.scale import SCORE_SCALE, to_fixed_point_scores

_SectionBody = pd.DataFrame | list[str]
_EVIDENCE_COLUMNS = ["kind", "meaning", "value", "adds"]


@dataclass(frozen=True, repr=False)
class Explanation:
    """The score of two names, and its parts.

    Attributes:
        is_match: Whether `dedupe` puts the two in one cluster.
        measures: String similarities of the raw names.
        tokens: Each name's tokens, with their roles, their weights and how they were aligned.
        rules: The normalization rules that applied.
        evidence: The terms of the log-odds (`adds`): a baseline, one per group of features that applies, and one per
            token with a learned weight; and one for the compared columns.
        outcome: Why `is_match` differs from what the score suggests; empty if it does not.
    """

    left: str
    right: str
    match_score: float
    is_match: bool
    cosine: float
    measures: dict[str, float]
    tokens: pd.DataFrame
    rules: list[str]
    evidence: pd.DataFrame
    outcome: str = ""

    def _build_sections(self) -> list[tuple[str, _SectionBody]]:
        measures = ", ".join(f"{name} {round(value, 3):g}" for name, value in self.measures.items())
        title = f"{'Match' if self.is_match else 'No match'}: match_score {self.match_score:.4f}"
        lines = [f"left   {self.left}", f"right  {self.right}", f"cosine {self.cosine:.4f}, {measures}"]
        sections: list[tuple[str, _SectionBody]] = [
            (title, [*lines, self.outcome] if self.outcome else lines),
            ("Tokens", self.tokens.round(2)),
            ("Rules that fired", self.rules),
            (
                f"Evidence, adding up to log-odds {self.evidence.adds.sum():+.2f}",
                self.evidence[["adds", "meaning"]].round(2),
            ),
        ]
        return [(title, body) for title, body in sections if len(body)]

    def __repr__(self) -> str:
        return "\n\n".join("\n  ".join([title, *_format_lines(body)]) for title, body in self._build_sections())

    def _repr_html_(self) -> str:
        sections = "".join(
            f"<p><b>{escape(title)}</b></p>{_format_html(body)}" for title, body in self._build_sections()
        )
        return wrap_notebook_html(sections)


def _format_lines(body: _SectionBody) -> list[str]:
    if isinstance(body, list):
        return body
    rows = [list(body.columns), *np.where(body.isna(), "", body.to_numpy(object)).tolist()]
    formatted_rows = [[f"{value:6.2f}" if isinstance(value, float) else value for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*formatted_rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in formatted_rows]


def _format_html(body: _SectionBody) -> str:
    return "<br>".join(map(escape, body)) if isinstance(body, list) else body.to_html(index=False, na_rep="")


def explain(
    a: str | None = None,
    b: str | None = None,
    among: TableLike | None = None,
    name: Hashable | None = None,
    *,
    rows: Sequence[Any] | None = None,
    **keywords: Any,
) -> Explanation:
    """Show how two names, or two rows of a list, are normalized and scored, and whether `dedupe` merges them.

    Args:
        a: The left name.
        b: The right name.
        among: The list that the names or rows are from. Scores depend on it, so pass it to reproduce a run.
        name: The column of names in `among`, if it cannot be inferred.
        rows: The ids of two rows of `among`, in place of `a` and `b`.
        keywords: Those of `Matches` that affect a score, and `threshold`. `id` is the column that `rows` refers to.
            `compare` and `within` need `rows`.

    Returns:
        An `Explanation`, which prints as text and displays as HTML.

    Raises:
        MatcherError: If neither two names nor two existing rows are given, or a keyword or a column is invalid.
    """
    validate_keywords(keywords, ["a", "b", "among", "rows", *ExplainOptions.get_specs()])
    options = ExplainOptions(**keywords)
    id, threshold = options.id, options.threshold
    if rows is not None:
        if a is not None or among is None or id is None or isinstance(rows, str) or len(rows) != 2:
            raise MatcherError(
                Parameter("rows"),
                " takes two ids in place of two names, and requires ",
                Parameter("among"),
                " and ",
                Parameter("id"),
                ".",
            )
        frame = to_frame(among)
        row_indices = _find_rows(frame, id, rows)
        matches = Matches(frame, name, **keywords)
        return _explain_rows(matches, row_indices, threshold)
    if a is None and b is None:
        raise MatcherError("Give two names, or the ids of two rows with ", Parameter("rows"), ".")
    if options.comparison.columns:
        raise MatcherError("Two names have no other columns to compare. Select two rows with ", Parameter("rows"), ".")
    keywords.pop("id", None)
    corpus = [to_strings(pd.Series([a, b], dtype=object))]
    if among is not None:
        frame = to_frame(among)
        corpus.append(to_strings(frame[find_name_column(frame, name)]))
    matches = Matches(pd.DataFrame({"name": pa.concat_arrays(corpus).to_pandas()}), "name", **keywords)
    return _explain_rows(matches, np.arange(2), threshold)


def _find_rows(frame: pd.DataFrame, id_column: Hashable, ids: Sequence[Any]) -> IntArray:
    column_name = find_column(frame, id_column, "id")
    values = to_strings(frame[column_name])
    row_indices = []
    for row_id in ids:
        row_indices.append(values.index(str(row_id)).as_py())
        if row_indices[-1] < 0:
            raise MatcherError(f"No row has {row_id!r} in the column {column_name!r}.")
    return np.array(row_indices)


def _explain_rows(matches: Matches, rows: IntArray, threshold: float) -> Explanation:
    scored_list = matches.scored
    encoded = scored_list.table.names
    raw_names: list[str] = scored_list.table.raw_names.take(rows).to_pylist()
    left_name, right_name = raw_names
    measures = compute_string_measures(left_name, right_name)
    records = scored_list.table.record_of_row[rows]
    if records.min() < 0:
        messages = [
            f"{raw_name!r} is a blank or a placeholder, which matches nothing"
            for raw_name, record in zip(raw_names, records, strict=True)
            if record < 0
        ]
        no_evidence = pd.DataFrame(columns=_EVIDENCE_COLUMNS)
        return Explanation(left_name, right_name, 0.0, False, 0.0, measures, pd.DataFrame(), messages, no_evidence)

    # A run always scores the record with the lower index as the left one.
    order = slice(None, None, -1 if records[0] > records[1] else 1)
    record_pair = (records[order][:1], records[order][1:])
    scorer = scored_list.scorer
    name_scorer = scorer.name_scorer
    names = scored_list.table.get_name_indices(records)
    name_pair = (names[order][:1], names[order][1:])
    scored = name_scorer.score_with_features(*name_pair)
    evidence = _build_evidence_table(encoded, name_scorer, scored)
    log_odds = scored.log_odds
    if records[0] != records[1]:
        terms = []
        if scorer.record_scorer is not None:
            added = scorer.record_scorer.compute_log_odds(*record_pair)[0] - scored.log_odds[0]
            description = scorer.describe_records(*record_pair)[0]
            description = description.removeprefix(describe_differences(name_scorer, *name_pair)[0]).strip("; ")
            meaning = f"the other columns: {description or 'no compared value is in both rows'}"
            terms.append(("columns", meaning, 1.0, float(added)))
        keys = scorer.get_keys(*record_pair)
        for stage in scorer.evidence:
            if meaning := stage.describe_pairs(*keys)[0]:
                terms.append((stage.label, meaning, 1.0, float(stage.compute_log_odds(*keys)[0])))
        if terms:
            evidence = pd.concat([evidence, pd.DataFrame(terms, columns=_EVIDENCE_COLUMNS)], ignore_index=True)
            log_odds = scorer.compute_log_odds(*record_pair)
    score = SCORE_SCALE if records[0] == records[1] else int(to_fixed_point_scores(log_odds)[0])
    is_match, outcome = _describe_outcome(matches, rows, record_pair, score, threshold)

    variants = scored.variant_pairs[0]
    match_types = name_scorer.align_variants(*variants)
    workers = create_workers(encoded.settings)
    weights = compute_tfidf_vectors(encoded.tokenized, encoded.lexicon, encoded.settings, workers, normalize=False)
    token_tables = []
    applied_rules = []
    for side, raw_name, variant, types in zip(
        ("left", "right"), raw_names, variants[order], match_types[order], strict=True
    ):
        token_tables.append(_build_token_table(encoded, weights, side, variant, types))
        descriptions = describe_applied_rules(raw_name, encoded.names, variant, encoded.lexicon.rules)
        applied_rules += [f"{side}: {description}" for description in descriptions]
    cosines = compute_name_cosines(encoded.names, encoded.vectors, encoded.names, encoded.vectors, *name_pair)
    return Explanation(
        left=left_name,
        right=right_name,
        match_score=score / SCORE_SCALE,
        is_match=is_match,
        cosine=float(cosines[0]),
        measures=measures,
        tokens=pd.concat(token_tables, ignore_index=True),
        rules=applied_rules,
        evidence=evidence,
        outcome=outcome,
    )


def _describe_outcome(
    matches: Matches, rows: IntArray, records: tuple[IntArray, IntArray], score: int, threshold: float
) -> tuple[bool, str]:
    """Return whether the run merges the two rows, and the reason if their score alone suggests otherwise."""
    clusters = matches.run.get_clusters(threshold)
    left_label, right_label = clusters.label_of_row[rows]
    is_merged = bool(left_label == right_label)
    if is_merged == (score >= clusters.fixed_point_threshold):
        return is_merged, ""
    if is_merged:
        return True, "The score is below the threshold, but other rows join both to one cluster."
    graph = matches.scored.graph
    if not ((graph.left == records[0]) & (graph.right == records[1])).any():
        return (
            False,
            "The score reaches the threshold, but blocking never proposes this pair, so a run does not score it.",
        )
    return (
        False,
        f"The score reaches the threshold, but the rows stay apart: {clusters.describe_separations(*records)[0]}.",
    )


def _build_evidence_table(encoded: EncodedNames, scorer: NameScorer, scored: BestVariantPairs) -> pd.DataFrame:
    """Return terms that sum to the log-odds of the one pair in `scored`."""
    contributions = scorer.compute_contributions(scored)
    features = scored.features[0]
    baseline = contributions.baseline[0]
    rows = []
    for (name, group), total, reason in zip(
        FEATURE_GROUPS.items(), sum_by_group(contributions)[0], find_group_reasons(scored.features)[0], strict=True
    ):
        if reason >= 0:
            rows.append((name, DESCRIPTIONS[reason], float(features[reason]), total))
        elif name == "shared_words" and features[list(FEATURES).index("exact_match")]:
            rows.append((name, FEATURES["exact_match"].description, 1.0, total))
        elif any(feature.is_reason for feature in group.features.values()):
            baseline += total  # the absence of a kind of difference is not worth a line
        else:
            rows.append((name, group.description, 1.0, total))
    tokens = encoded.tokenized.tokens
    for token_hash, weight in zip(scored.unmatched_tokens[0], contributions.tokens[0], strict=True):
        if weight:
            token = tokens.strings[int(np.argmax(tokens.hashes == token_hash))].as_py()
            rows.append(("token", f"the learned weight of an unshared {token!r}", 1.0, weight))
    rows.sort(key=lambda row: -abs(row[-1]))
    rows.insert(0, ("baseline", "a candidate pair in this list, with no differences but those below", 1.0, baseline))
    return pd.DataFrame(rows, columns=_EVIDENCE_COLUMNS)


def _build_token_table(
    encoded: EncodedNames, vectors: SparseRows, side: str, variant: int, match_types: IntArray
) -> pd.DataFrame:
    entries = slice(*vectors.offsets[variant : variant + 2])
    weight_of_term = dict(zip(vectors.terms[entries].tolist(), vectors.weights[entries].tolist(), strict=True))
    tokens = encoded.tokenized.tokens
    token_ids = tokens.ids[tokens.offsets[variant] :][: len(match_types)]
    strings = tokens.strings.take(token_ids).to_pylist()
    token_terms = [
        [term for term in terms if term >= 0] for terms in encoded.tokenized.attributes.terms[token_ids].tolist()
    ]
    expansions = [" ".join(encoded.lexicon.vocabulary.tokens.take(terms).to_pylist()) for terms in token_terms]
    columns = {
        "token": strings,
        "role": [PART_LABELS[part] for part in encoded.arrays.tokens["part"][token_ids]],
        "read_as": ["" if new == old else new for old, new in zip(strings, expansions, strict=True)],
        "weight": [float(np.linalg.norm([weight_of_term.get(term, 0.0) for term in terms])) for terms in token_terms],
        "match": [MATCH_LABELS[match_type] for match_type in match_types],
    }
    return pd.DataFrame({"side": side, **columns})
