"""Turn decision tables into constraints. The parser is imported on use, because a small run is mostly imports."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from matcher.fields.columns import PartitionedTable, compute_partition_keys
from matcher.io.input_table import InputTable
from matcher.names.normalization.rule_compiler import CompiledRules
from matcher.resolution.decisions.cluster_constraints import DecisionArrays, build_decision_arrays
from matcher.resolution.linking.entities import Entities

if TYPE_CHECKING:
    from matcher.resolution.decisions.link_constraints import LinkConstraints
    from matcher.resolution.decisions.row_resolver import ResolvedDecision

Constraints = TypeVar("Constraints")


@dataclass(frozen=True)
class AppliedDecisions(Generic[Constraints]):
    constraints: Constraints
    counts: dict[str, int]
    notes: list[str]
    warnings: list[str]
    lines: list[ResolvedDecision]  # including withdrawals and group memberships


def log_warnings(messages: Iterable[str]) -> list[str]:
    """Log and return `messages`. They concern a reviewer's work, so even a quiet run shows this logger."""
    warnings = list(messages)
    for warning in warnings:
        logging.getLogger("matcher.review").warning(warning)
    return warnings


def apply_cluster_decisions(
    tables: list[InputTable], keyed_table: PartitionedTable, rules: CompiledRules
) -> AppliedDecisions[DecisionArrays | None]:
    """Resolve the decisions in `tables` to rows of `keyed_table`. The constraints are None if none applies."""
    from matcher.resolution.decisions.parser import parse_decisions
    from matcher.resolution.decisions.row_resolver import RowResolver, resolve_decisions

    decisions = parse_decisions(tables, keyed_table, keyed_table)
    resolver = RowResolver(keyed_table, decisions, rules)
    resolved, warnings = resolve_decisions(decisions, resolver, resolver)
    partition_keys = (
        compute_partition_keys(rules.placeholders, keyed_table)[0] if keyed_table.partition_columns else None
    )
    company_lines = [line for line in resolved if not line.decision.is_group]
    arrays = build_decision_arrays(company_lines, resolver, partition_keys) if company_lines else None
    return _summarize_decisions(arrays, tables, resolved, warnings)


def apply_link_decisions(
    tables: list[InputTable], queries: PartitionedTable, entities: Entities, rules: CompiledRules
) -> AppliedDecisions[LinkConstraints]:
    """Resolve the decisions in `tables` to query rows and reference entities."""
    from matcher.resolution.decisions.link_constraints import build_link_constraints, orient_decisions
    from matcher.resolution.decisions.parser import parse_decisions
    from matcher.resolution.decisions.row_resolver import RowResolver, resolve_decisions

    decisions = parse_decisions(tables, queries, entities.table)
    reference_resolver = RowResolver(entities.table, decisions, rules)
    decisions = orient_decisions(decisions, reference_resolver)
    query_resolver = RowResolver(queries, decisions, rules, expand_aliases=True)
    resolved, warnings = resolve_decisions(decisions, query_resolver, reference_resolver)
    partition_keys = compute_partition_keys(rules.placeholders, queries, entities.table)
    answers = [line for line in resolved if line.decision.is_company_answer]
    constraints = build_link_constraints(answers, entities.entity_of_row, *partition_keys)
    return _summarize_decisions(constraints, tables, resolved, warnings)


def _summarize_decisions(
    constraints: Constraints, tables: list[InputTable], resolved: list[ResolvedDecision], warnings: list[str]
) -> AppliedDecisions[Constraints]:
    from matcher.resolution.decisions.row_resolver import count_decisions

    counts, notes = count_decisions(resolved)
    return AppliedDecisions(
        constraints, counts, [note for table in tables for note in table.notes] + notes, warnings, resolved
    )
