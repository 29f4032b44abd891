"""Websites and email addresses, compared in full and by registered domain."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from matcher.fields.cleaning import (
    build_alternation,
    extract_group,
    get_value_list,
    map_selected,
    remove_matches,
    transform_selected,
)
from matcher.fields.types.base import MAX_IDENTIFYING_BLOCK_ENTITIES, FieldType
from matcher.fields.values import (
    FieldValues,
    ValuePairs,
    build_field_values,
    hash_values,
)
from matcher.names.normalization.text_columns import replace_matches
from matcher.runtime.arrays import Float64Array

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_SAME_DOMAIN_SIMILARITY = 0.9  # just below an equal address
_EMAIL_PATTERN = r"[\pL\pN._%+'-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)+"


@functools.cache
def _load_suffix_list() -> "PublicSuffixList":
    from publicsuffixlist import PSLFILE, PublicSuffixList

    return PublicSuffixList([*Path(PSLFILE).read_text("utf-8").splitlines(), *get_value_list("shared_domains")])


def extract_domains(hosts: pa.Array) -> pa.Array:
    """Return the registrable domain of each host, by the Public Suffix List. A host with a path is unchanged."""
    has_subdomain = pc.match_substring_regex(hosts, r"^[^/.]+\.[^/.]+\.[^/]+$")
    return map_selected(hosts, has_subdomain, lambda host: _load_suffix_list().privatesuffix(host) or host)


def compare_domains(pairs: ValuePairs) -> Float64Array:
    return np.where(np.equal(*pairs.get_parts("coarse_keys")), _SAME_DOMAIN_SIMILARITY, 0)


class WebsiteType(FieldType):
    name = "website"
    max_agreement_weight = 5.5
    frequency_scale = 3
    prior_disagreement_rate = 0.15
    is_identifying = True
    max_block_entities = MAX_IDENTIFYING_BLOCK_ENTITIES
    value_pattern = r"^(?:https?://|www\.)|^[a-z0-9.-]*[a-z][a-z0-9.-]*\.[a-z]{2,6}(?:/\S*)?$"

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        """Return the host, with the path if the host serves pages of many companies."""
        strings = remove_matches(strings, r"^(?:[a-z]+:/+)?(?:[^/@ ]*@)?(?:(?:www\d?|m)\.)?")
        hosts = extract_group(strings, r"^(?P<host>[\pL\pN-]+(?:\.[\pL\pN-]+)+)")
        is_page_host = pc.match_substring_regex(hosts, rf"(?:^|\.){build_alternation('page_hosts')}(?:\.com?)?\.\w+$")
        pages = extract_group(strings.filter(is_page_host), r"^(?P<page>[^/ ]+/[^ #]*[^ #/])")
        return pc.replace_with_mask(hosts, is_page_host, pages)

    def parse_values(self, strings: pa.Array) -> FieldValues:
        return build_field_values(hash_values(strings))._replace(coarse_keys=hash_values(extract_domains(strings)))

    def compare_unequal_values(self, pairs: ValuePairs) -> Float64Array:
        return compare_domains(pairs)


class EmailType(FieldType):
    name = "email"
    max_agreement_weight = 5.5
    frequency_scale = 3
    prior_disagreement_rate = 0.4
    is_identifying = True
    is_multivalued = True
    max_block_entities = MAX_IDENTIFYING_BLOCK_ENTITIES
    value_pattern = r"[^@ ]@[^@ ]+\.\pL"

    def normalize_values(self, strings: pa.Array) -> pa.Array:
        """Return all the addresses of each cell."""
        has_other_text = pc.invert(pc.match_substring_regex(strings, f"^{_EMAIL_PATTERN}$"))
        strings = transform_selected(
            strings, has_other_text, lambda cells: replace_matches(cells, f"(?s).*?({_EMAIL_PATTERN})|.+", r" \1")
        )
        return pc.ascii_trim_whitespace(remove_matches(strings, rf"(?:^| ){build_alternation('no_mailboxes')}@\S*"))

    def parse_values(self, strings: pa.Array) -> FieldValues:
        """The coarse key is the hash of the domain, or of the whole address at a free mail provider."""
        domains = extract_domains(remove_matches(strings, "^.*@"))
        is_free_mail = pc.match_substring_regex(domains, rf"^{build_alternation('free_mail')}\.")
        domains = pc.if_else(is_free_mail, strings, domains)
        return build_field_values(hash_values(strings))._replace(coarse_keys=hash_values(domains))

    def compare_unequal_values(self, pairs: ValuePairs) -> Float64Array:
        return compare_domains(pairs)
