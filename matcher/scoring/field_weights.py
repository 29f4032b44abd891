"""Combine field similarities and the log-odds of the names into the log-odds of a record pair.

Each field adds a Fellegi-Sunter match weight: the log of how much more likely its agreement or disagreement is within
one entity than between two. Correlated fields, such as a street and its postcode, count once. NaN means missing.
"""

import functools
import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matcher.fields.records import FieldWeights
from matcher.fields.types import FIELD_TYPES, get_field_types
from matcher.fields.values import NEUTRAL_SIMILARITY
from matcher.runtime.arrays import BoolArray, Float32Array, Float64Array, FloatArray, IntArray
from matcher.runtime.resources import RULES_DIRECTORY
from matcher.scoring.scale import CERTAIN_LOG_ODDS, VETO_LOG_ODDS

LOCATION_WEIGHTS_FILE = "location_weights.json"
PAIR_ENTITY_COUNT = 2  # the entities that a pair itself adds to the count of a shared value
_PRIOR_PAIR_COUNT = 20  # the sample size that a prior disagreement rate is worth
_MIN_DISAGREEMENT_WEIGHT = -4.5  # any field is wrong in about 1% of rows
_FREQUENT_VALUE_FRACTION = 0.3  # of the agreement weight, kept however frequent the value is
_RARE_VALUE_FRACTION = 0.7  # the rest, which only a rare value earns
_ADDITIONAL_AGREEMENT_FRACTION = 0.6  # of each agreement weight after the largest
_AMBIGUOUS_NAME_LOG_ODDS = -0.3  # the maximum if the name belongs to two entities
_MAX_COMPETING_ENTITIES = 10  # keeps such a pair above MIN_LOG_ODDS

# Company level.
_MAX_NAME_LOG_ODDS = 9.0  # an equal name, which disagreeing fields must be able to outweigh
_MAX_COMMON_NAME_LOG_ODDS = 4.0  # unrelated companies share a name that has no rare word
_MAX_CIRCUMSTANTIAL_WEIGHT = 5.0  # an address and a phone alone never merge unrelated names
_OTHER_TOWN_WEIGHT = -8.0  # for a local name

# Site level. Above the knee, more similar names say little about which branch a record is.
_RELOCATION_WEIGHT = -6.0  # with a unique phone, names at the knee just match
_MAX_SITE_NAME_LOG_ODDS = 12.0  # about 4 after the knee, which another address outweighs
_SITE_NAME_KNEE = 1.5
_SITE_NAME_SLOPE = 0.25

# Links. A query's candidates compete, so differences above the caps on the names still matter.
SURPLUS_FRACTION = 0.1  # of the log-odds above a cap: an equal name keeps about 3, which an identifier outweighs
_MAX_AGREEMENT_BONUS = 1.0  # for a matching name, so that even a town decides between two namesakes


class LocationWeights(NamedTuple):
    """Trained factors on the match weights of the location fields, at company level. None is negative.

    Match weights assume that different companies agree by chance. Companies with similar names agree far more often.
    """

    address_factor: float
    same_brand_factor: float  # a further factor for different names with one first token, which affiliates have
    area_factor: float  # for an agreeing postcode or town
    disagreement_factor: float
    max_office_penalty: float  # the most log-odds that another location and phone cost a distinctive name


@functools.cache
def load_location_weights() -> LocationWeights:
    return LocationWeights(**json.loads((RULES_DIRECTORY / LOCATION_WEIGHTS_FILE).read_text("utf-8")))


class NameEvidence(NamedTuple):
    """What the names say about each pair."""

    log_odds: FloatArray
    floored_log_odds: FloatArray  # with the lower bound that applies if some field agrees
    is_affiliate: BoolArray  # the names differ as those of related companies do
    has_same_letters: BoolArray  # in the names themselves, not in an alias
    has_same_first_token: BoolArray
    is_common: BoolArray  # neither name has a rare token
    is_local: BoolArray  # both are names that many towns have
    entity_counts: IntArray  # the entities with this name that the pair's missing values cannot distinguish
    has_common_street: BoolArray
    alias_surplus: FloatArray  # what the cap on aliases removed, times SURPLUS_FRACTION
    has_left_values: BoolArray  # the left record has a value in some field other than an alias


def estimate_disagreement_rate(type_name: str, pair_count: int, disagreement_count: int) -> float:
    """Return the posterior mean, given `pair_count` high-confidence pairs of which `disagreement_count` differ."""
    prior_count = _PRIOR_PAIR_COUNT * FIELD_TYPES[type_name].prior_disagreement_rate
    return (disagreement_count + prior_count) / (pair_count + _PRIOR_PAIR_COUNT)


def compute_match_weights(
    weights: FieldWeights, similarities: Float64Array, entity_counts: IntArray, *, separates_sites: bool
) -> Float64Array:
    """Interpolate from the disagreement weight at similarity 0, through 0 at neutral, to the agreement weight at 1."""
    field_type = FIELD_TYPES[weights.type_name]
    specificity = 1 / (1 + np.square(np.maximum(entity_counts - PAIR_ENTITY_COUNT, 0) / field_type.frequency_scale))
    if field_type.is_identifying:
        agreement_weights = field_type.max_agreement_weight * specificity
    else:
        m_probability = 1 - weights.disagreement_rate
        log_ratios = np.log(
            m_probability * (weights.total_entity_count + PAIR_ENTITY_COUNT) / np.maximum(entity_counts, 1)
        )
        # Similar names share a frequent value, such as a brand, far more often than random pairs do.
        discounts = _FREQUENT_VALUE_FRACTION + _RARE_VALUE_FRACTION * specificity
        agreement_weights = np.clip(log_ratios * discounts, 0, field_type.max_agreement_weight)
    if field_type.is_exclusive:
        disagreement_weight = 2 * VETO_LOG_ODDS
    elif separates_sites:
        disagreement_weight = field_type.site_conflict_weight
    else:
        log_ratio = math.log(weights.disagreement_rate / (1 - weights.u_probability))
        disagreement_weight = min(max(log_ratio, _MIN_DISAGREEMENT_WEIGHT), 0)
    return np.where(
        similarities >= NEUTRAL_SIMILARITY,
        agreement_weights * (similarities - NEUTRAL_SIMILARITY) / (1 - NEUTRAL_SIMILARITY),
        disagreement_weight * (1 - similarities / NEUTRAL_SIMILARITY),
    )


def build_equal_name_evidence(pair_count: int) -> NameEvidence:
    """Return the most favorable name evidence, which gives an upper bound on the log-odds."""
    log_odds = np.full(pair_count, CERTAIN_LOG_ODDS)
    all_false = np.zeros(pair_count, bool)
    return NameEvidence(
        log_odds=log_odds,
        floored_log_odds=log_odds,
        is_affiliate=all_false,
        has_same_letters=~all_false,
        has_same_first_token=~all_false,
        is_common=all_false,
        is_local=all_false,
        entity_counts=np.ones(pair_count, np.int32),
        has_common_street=all_false,
        alias_surplus=np.zeros(pair_count),
        has_left_values=~all_false,
    )


class _FieldEvidence:
    """The match weights of each pair, by role. Of several fields with one role, such as two phones, the best counts."""

    def __init__(self, type_names: Sequence[str], match_weights: Float64Array) -> None:
        field_types = get_field_types(type_names)

        def select_fields(field_mask: list[bool]) -> Float64Array:
            return match_weights[np.array(field_mask, bool)]

        def find_best(*selected_type_names: str) -> Float64Array:
            selected_weights = select_fields([type_name in selected_type_names for type_name in type_names])
            return np.asarray(np.fmax.reduce(selected_weights, axis=0, initial=np.nan))

        self.has_agreement = (match_weights >= 0).any(axis=0)  # a value that most entities have weighs 0
        self.address = find_best("address")
        self.postcode = find_best("postcode")
        self.town = find_best("town")
        self.territory = np.fmin(find_best("region"), find_best("country"))  # one country has many states
        self.phone = find_best("phone")
        self.domain = find_best("email", "website")
        self.alias = find_best("name")
        self.identifier = find_best("identifier")
        # These have one row per field.
        self.exclusive_fields = select_fields([field_type.is_exclusive for field_type in field_types])
        self.texts = select_fields([field_type.is_text for field_type in field_types])
        self.circumstantial_texts = select_fields([field_type.is_circumstantial for field_type in field_types])
        self.codes = select_fields([type_.is_text and not type_.is_circumstantial for type_ in field_types])


def _sum_agreements(*weights: FloatArray) -> FloatArray:
    """Return the largest positive weight plus a fraction of the other positive weights."""
    positive_weights = np.fmax(np.stack(weights), 0)
    fraction = _ADDITIONAL_AGREEMENT_FRACTION
    return np.asarray(fraction * sum(positive_weights) + (1 - fraction) * positive_weights.max(axis=0))


def _sum_disagreements(*weights: FloatArray) -> FloatArray:
    return np.asarray(sum(np.fmin(np.stack(weights), 0)))


def _coalesce_weights(*weights: FloatArray) -> FloatArray:
    """Return the first weight that is not NaN."""
    result = weights[0]
    for fallback in weights[1:]:
        result = np.where(np.isnan(result), fallback, result)
    return result


def _limit_ambiguous_names(log_odds: FloatArray, entity_counts: IntArray) -> FloatArray:
    max_log_odds = _AMBIGUOUS_NAME_LOG_ODDS - np.log(np.clip(entity_counts - 1, 1, _MAX_COMPETING_ENTITIES))
    return np.where(entity_counts > 1, np.minimum(log_odds, max_log_odds), log_odds)


def _compute_company_location_weights(
    name: NameEvidence, fields: _FieldEvidence, trained: LocationWeights
) -> FloatArray:
    """Return the best agreement of address, postcode and town or, if none agrees, the mildest disagreement."""
    area = np.fmax(fields.postcode, fields.town)
    best = np.fmax(fields.address, area)
    brand_factors = np.where(name.has_same_first_token & ~name.has_same_letters, trained.same_brand_factor, 1)
    agreement = np.fmax(trained.address_factor * brand_factors * fields.address, trained.area_factor * area)
    return _coalesce_weights(np.where(best > 0, agreement, trained.disagreement_factor * best), fields.territory)


def _compute_company_log_odds(name: NameEvidence, fields: _FieldEvidence, trained: LocationWeights) -> FloatArray:
    location = _compute_company_location_weights(name, fields, trained)
    area = _coalesce_weights(np.fmax(fields.postcode, fields.town), fields.address)

    circumstantial = _sum_agreements(location, fields.phone, fields.alias, *fields.circumstantial_texts)
    circumstantial = np.minimum(circumstantial, _MAX_CIRCUMSTANTIAL_WEIGHT)
    agreement = _sum_agreements(circumstantial, fields.domain, *fields.codes)
    # Affiliates share everything but their identifiers.
    agreement = _sum_agreements(np.where(name.is_affiliate, 0, agreement), fields.identifier)
    name_log_odds = np.minimum(
        np.where(agreement > 0, name.floored_log_odds, name.log_odds),
        np.where(name.is_common, _MAX_COMMON_NAME_LOG_ODDS, _MAX_NAME_LOG_ODDS),
    )

    min_office_weight = np.where(name.is_common, _MIN_DISAGREEMENT_WEIGHT, -trained.max_office_penalty)
    office = np.maximum(_sum_disagreements(location, fields.phone), min_office_weight)
    # One vendor with two remittance addresses stays one entity, with lower confidence.
    office = np.where(name.has_same_letters, np.maximum(office, -np.abs(name_log_odds) / 2), office)
    contact = _sum_disagreements(np.fmin(office, fields.territory), fields.domain)
    text = _sum_disagreements(np.zeros_like(location), *fields.texts)
    disagreement = np.maximum(contact, _MIN_DISAGREEMENT_WEIGHT) + text
    disagreement = np.where(fields.identifier > _MAX_CIRCUMSTANTIAL_WEIGHT, 0, disagreement)
    disagreement += np.where(name.is_local & ((area < 0) | (fields.territory < 0)), _OTHER_TOWN_WEIGHT, 0)
    return _limit_ambiguous_names(name_log_odds, name.entity_counts) + agreement + disagreement


def _compute_site_location_weights(name: NameEvidence, fields: _FieldEvidence, is_linking: bool) -> FloatArray:
    address, postcode, town = fields.address, fields.postcode, fields.town
    area = np.where(address > 0, np.fmax(postcode, town), _coalesce_weights(postcode, town))
    area = np.where(fields.territory < 0, fields.territory, area)
    # An equal address overrides the area, as towns have several names and postcodes have typos, unless it may be
    # a coincidence: many towns have a Main Street.
    is_other_postcode = (postcode <= FIELD_TYPES["postcode"].site_conflict_weight) & ~(town > 0)
    may_be_coincidence = name.has_common_street | is_other_postcode | (fields.territory < 0)
    area = np.where((address > 0) & ((fields.phone > 0) | ~may_be_coincidence), np.fmax(area, 0), area)
    if is_linking:
        # A phone that only one reference site has suggests that the site moved, or is on a corner.
        is_unique_phone = fields.phone >= FIELD_TYPES["phone"].max_agreement_weight
        address = np.where(is_unique_phone, np.maximum(address, _RELOCATION_WEIGHT), address)
    return np.where(area < 0, np.fmin(area, address), np.where(address < 0, address, np.fmax(address, area)))


def _compute_site_log_odds(name: NameEvidence, fields: _FieldEvidence, is_linking: bool) -> FloatArray:
    location = _compute_site_location_weights(name, fields, is_linking)
    # Branches share these fields, so they support the name and not the location.
    company_agreement = _sum_agreements(fields.identifier, fields.domain, fields.alias)
    agreement = _sum_agreements(location, fields.phone, *fields.texts)
    name_log_odds = np.where(agreement + company_agreement > 0, name.floored_log_odds, name.log_odds)
    name_log_odds = np.minimum(name_log_odds + company_agreement, _MAX_SITE_NAME_LOG_ODDS)
    name_log_odds = np.minimum(name_log_odds, _SITE_NAME_KNEE + _SITE_NAME_SLOPE * (name_log_odds - _SITE_NAME_KNEE))
    phone = np.where(fields.address > 0, 0, fields.phone)  # one site has several numbers
    disagreement = _sum_disagreements(location, phone, fields.domain, *fields.texts)
    return _limit_ambiguous_names(name_log_odds, name.entity_counts) + agreement + disagreement


def _compute_link_log_odds(
    name: NameEvidence, fields: _FieldEvidence, log_odds: FloatArray, blank_log_odds: FloatArray, is_site_level: bool
) -> FloatArray:
    """Put all candidates of a query on one scale, on which an agreement beats a blank, and a blank a disagreement.

    `blank_log_odds` is what `log_odds` would be if every field were blank. The names are capped in both, so that fields
    can outweigh them. They need no cap if the query has nothing but names.
    """
    bonus = np.clip(name.log_odds / 2, 0, _MAX_AGREEMENT_BONUS) * (fields.has_agreement & ~name.is_affiliate)
    bonus = bonus + name.alias_surplus
    if not is_site_level:
        bonus += SURPLUS_FRACTION * (name.log_odds - blank_log_odds)
    alias_weights = np.where(name.is_affiliate, 0, np.fmax(fields.alias, 0))
    return np.where(
        name.has_left_values,
        log_odds + bonus * (log_odds >= blank_log_odds),
        np.where(alias_weights > 0, name.floored_log_odds, name.log_odds) + alias_weights + name.alias_surplus,
    )


def combine_evidence(
    name: NameEvidence,
    type_names: Sequence[str],
    match_weights: Float64Array,
    location_weights: LocationWeights,
    *,
    is_site_level: bool,
    is_linking: bool,
) -> Float32Array:
    """Return the log-odds of each pair. `match_weights` has shape `(len(type_names), pair_count)`."""

    def compute_log_odds(evidence: _FieldEvidence) -> FloatArray:
        if is_site_level:
            return _compute_site_log_odds(name, evidence, is_linking)
        return _compute_company_log_odds(name, evidence, location_weights)

    fields = _FieldEvidence(type_names, match_weights)
    log_odds = compute_log_odds(fields)
    if is_linking:
        blank_log_odds = compute_log_odds(_FieldEvidence([], match_weights[:0]))
        log_odds = _compute_link_log_odds(name, fields, log_odds, blank_log_odds, is_site_level)
    elif not (is_site_level and type_names):
        has_no_field_evidence = np.isnan(match_weights).all(axis=0) & (name.entity_counts <= 1)
        log_odds = np.where(has_no_field_evidence, name.log_odds, log_odds)
    return np.where((fields.exclusive_fields < 0).any(axis=0), VETO_LOG_ODDS, log_odds).astype(np.float32)
