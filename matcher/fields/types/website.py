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
    replace_pattern,
)
from matcher.fields.types.base import MAX_IDENTIFYING_BLOCK_ENTITIES, FieldType
from matcher.fields.values import (
    FieldValues,
    ValuePairs,
    build_field_values,
    hash_values,
)
from matcher.runtime.arrays import Float64Array

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_SAME_DOMAIN_SIMILARITY = 0.9  # just below an equal address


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
        strings = replace_pattern(strings, r"^(?:[a-z]+:/+)?(?:[^/@ ]*@)?(?:(?:www\d?|m)\.)?")
        hosts = extract_group(strings, r"^(?P<host>[\pL\pN-]+(?:\.[\pL\pN-]+)+)")
        pages = extract_group(strings, r"^(?P<page>[^/ ]+/[^ #]*[^ #/])")
        is_page_host = pc.match_substring_regex(hosts, rf"(?:^|\.){build_alternation('page_hosts')}(?:\.com?)?\.\w+$")
        return pc.if_else(is_page_host, pages, hosts)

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
        strings = replace_pattern(strings, r"(?s).*?([\pL\pN._%+'-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)+)|.+", r" \1")
        return pc.ascii_trim_whitespace(replace_pattern(strings, rf" {build_alternation('no_mailboxes')}@\S*"))

    def parse_values(self, strings: pa.Array) -> FieldValues:
        """The coarse key is the hash of the domain, or of the whole address at a free mail provider."""
        domains = extract_domains(replace_pattern(strings, "^.*@"))
        is_free_mail = pc.match_substring_regex(domains, rf"^{build_alternation('free_mail')}\.")
        domains = pc.if_else(is_free_mail, strings, domains)
        return build_field_values(hash_values(strings))._replace(coarse_keys=hash_values(domains))

    def compare_unequal_values(self, pairs: ValuePairs) -> Float64Array:
        return compare_domains(pairs)
