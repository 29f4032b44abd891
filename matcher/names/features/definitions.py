"""The features of a pair of name variants, in the column order of a feature matrix.

Users' model files refer to features by name, so a feature whose scale changes must get a new name.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from matcher.runtime.arrays import BoolArray


class Feature(NamedTuple):
    """One column of the feature matrix.

    Attributes:
        description: What the value measures, or what a positive value means.
        sign: 1 if a larger value can only make a match more likely, -1 if only less likely, else 0.
        is_reason: Whether it states what differs, rather than how much that matters, and so can be shown as a reason.
    """

    description: str
    sign: int = 0
    is_reason: bool = False


class FeatureGroup(NamedTuple):
    """Features that an explanation reports as one line. Reasons are listed most specific first."""

    description: str
    features: dict[str, Feature]


FEATURE_GROUPS = {
    "shared_words": FeatureGroup(
        "how many words are shared, and how rare they are",
        {
            "exact_match": Feature("the same words and the same legal form"),
            "same_tokens": Feature("every word is in both names", sign=1),
            "shared_idf_sum": Feature("the IDF sum of the matched tokens", sign=1),
            "equal_idf_sum": Feature("the IDF sum of the equal tokens"),
            "match_count": Feature("the number of matched tokens"),
            "min_token_count": Feature("the token count of the shorter name"),
            "min_length": Feature("the length of the shorter name"),
            "shared_frequency": Feature("the background frequency of the rarest shared token", sign=-1),
            "first_token_frequency": Feature("the background frequency of the rarer first token"),
            "cjk_fraction": Feature("the fraction of tokens that are CJK characters"),
            "is_link": Feature("the left name is a query, and the right one is in a reference"),
            "rarest_shared_idf": Feature("the IDF of the rarest matched word", sign=1),
            "longest_run_idf": Feature("the IDF sum of the best run of consecutive matched tokens"),
            "run_count": Feature("the number of runs of consecutive matched tokens"),
            "common_prefix_tokens": Feature("the number of leading tokens that match"),
        },
    ),
    "similar_names": FeatureGroup(
        "how many other names have the shared words",
        {
            "unique_extension": Feature("no other name starts with all of the shorter one", sign=1),
            "shared_list_count": Feature("the names in the list with the rarest shared token", sign=-1),
            "equal_list_count": Feature("the names in the list with the rarest equal token", sign=-1),
            "first_token_count": Feature("the names in the list with the same first token", sign=-1),
            "common_prefix_count": Feature("the names in the list with the common prefix", sign=-1),
            "min_continuation_count": Feature("the names that continue the prefix as the rarer name does"),
            "max_continuation_count": Feature("the names that continue the prefix as the more usual name does"),
        },
    ),
    "characters": FeatureGroup(
        "how similar the names are, letter by letter",
        {
            "string_similarity": Feature("the indel similarity of the names without spaces", sign=1),
            "missing_bytes": Feature("the letters of the shorter name that the longer one lacks", sign=-1),
            "prefix_fraction": Feature("the common prefix, as a fraction of the shorter name", sign=1),
            "suffix_fraction": Feature("the common suffix, as a fraction of the shorter name", sign=1),
            "length_difference": Feature("the difference in length"),
            "query_length_excess": Feature("how much longer the query is than the reference name"),
            "remainder_similarity": Feature("the indel similarity of the unmatched tokens", sign=1),
            "remainder_containment": Feature(
                "the fraction of the shorter unmatched text that is in the longer", sign=1
            ),
            "remainder_stem_length": Feature("the longest common prefix of two unmatched tokens", sign=1),
            "remainder_length": Feature("the length of the shorter unmatched text"),
        },
    ),
    "spelling": FeatureGroup(
        "spelling",
        {
            "respaced": Feature("words are joined or split", is_reason=True),
            "plural": Feature("singular against plural", is_reason=True),
            "typo": Feature("a word is spelled a little differently", is_reason=True),
            "typo_in_name": Feature("the typo is in a rare word, and is no doubled letter or swap", sign=-1),
            "typo_short_token": Feature("the typo is in a short word", sign=-1),
            "typo_more_edits": Feature("a word differs in more than one letter", sign=-1),
            "typo_length": Feature("the length of the misspelled word", sign=1),
            "typo_position": Feature("how far into the word the spellings first differ"),
            "typo_length_difference": Feature("the difference in length of the two spellings"),
            "typo_two_real_words": Feature("both spellings are real words", sign=-1),
            "typo_max_frequency": Feature("the background frequency of the more frequent spelling"),
            "typo_max_list_count": Feature("the names in the list with the more frequent spelling"),
            "typo_of_frequent_token": Feature("misspellings of a much more frequent token", sign=1),
            "translated": Feature("one word translates another", is_reason=True),
            "transliterated": Feature("the names are in two scripts", is_reason=True),
        },
    ),
    "abbreviations": FeatureGroup(
        "abbreviations",
        {
            "abbreviation": Feature("one word is short for another", is_reason=True),
            "abbreviation_is_word": Feature("the short word is a word in its own right", sign=-1),
            "abbreviated_name": Feature("the first word is shortened, or a rare one", sign=-1),
            "acronym": Feature("initials stand for words", is_reason=True),
            "acronym_length": Feature("the number of letters in the acronym"),
            "initial": Feature("one letter stands for a word", is_reason=True),
            "truncated": Feature("one name is cut off inside a word", is_reason=True),
        },
    ),
    "unshared_words": FeatureGroup(
        "unshared words",
        {
            "substituted_tokens": Feature("each name has words that the other lacks", sign=-1, is_reason=True),
            "affiliate_token": Feature("an unshared word tells sister companies apart", sign=-1, is_reason=True),
            "location_token": Feature("a place is in one name only", sign=-1, is_reason=True),
            "fund_differs": Feature("words differ in the name of a fund", sign=-1, is_reason=True),
            "cjk_character": Feature(
                "a Chinese, Japanese or Korean character is unshared or moved", sign=-1, is_reason=True
            ),
            "generic_swapped": Feature("a generic word replaces another word", sign=-1, is_reason=True),
            "extra_tokens": Feature("one name has words that the other lacks", sign=-1, is_reason=True),
            "generic_extra": Feature("one name adds a generic word", is_reason=True),
            "function_word": Feature("a word such as 'of' is unshared", is_reason=True),
            "unshared_idf_fraction": Feature("the share of the words' weight that is not shared", sign=-1),
            "min_unshared_idf": Feature("the smaller of the two names' unmatched IDF sums", sign=-1),
            "extra_word_count": Feature("the number of unshared words"),
            "extra_idf_sum": Feature("how rare the unshared words are"),
            "extra_at_start": Feature("a name starts with an unshared word", sign=-1),
            "extra_inside": Feature("an unshared word stands inside a name"),
            "extra_at_end": Feature("the names that end in an unmatched token"),
            "extra_after_separator": Feature("the unshared words follow a legal form, dash or bracket", sign=1),
            "min_head_extra_count": Feature("the smaller count of unmatched words before a separator", sign=-1),
            "max_head_extra_count": Feature("the larger count of unmatched words before a separator", sign=-1),
            "has_separator": Feature("words follow a legal form, dash or bracket"),
            "extra_in_full_names": Feature("words differ although both names are complete with a legal form", sign=-1),
            "extra_without_legal_form": Feature("the shorter name has no legal form"),
            "short_token": Feature("initials or a very short word are unshared"),
            "min_unequal_count": Feature("the smaller of the two counts of tokens without an equal"),
            "max_unequal_count": Feature("the larger of the two counts of tokens without an equal"),
            "min_unequal_idf": Feature("the smaller of the two IDF sums of tokens without an equal"),
            "min_unmatched_count": Feature("the smaller of the two counts of unmatched tokens", sign=-1),
            "max_unmatched_count": Feature("the larger of the two counts of unmatched tokens"),
            "ignored_count": Feature("the number of redundant tokens"),
            "extra_legal_form": Feature("unmatched tokens that spell a legal form"),
            "extra_form_prefix": Feature("an unmatched last token is the start of a legal form"),
            "extra_max_frequency": Feature("the background frequency of the most frequent unmatched token"),
            "extra_min_frequency": Feature("the background frequency of the rarest unmatched token"),
            "extra_max_list_count": Feature("the names in the list with the most frequent unmatched token"),
            "extra_list_percent": Feature("the percentage of the list with the rarest unmatched token"),
            "rarest_substituted_idf": Feature("the lower IDF of each name's rarest unmatched word", sign=-1),
            "unshared_idf_excess": Feature("how much rarer an unmatched word is than any matched one"),
            "query_extra_idf": Feature("the IDF sum of the query's unmatched words"),
            "reference_extra_idf": Feature("the IDF sum of the reference name's unmatched words"),
            "leading_extra_count": Feature("the number of tokens before the first matched word"),
            "extra_min_list_count": Feature("the names in the list with the rarest unmatched token"),
        },
    ),
    "roles": FeatureGroup(
        "the roles of the words",
        {
            "other_body": Feature("an unshared word makes another body", sign=-1, is_reason=True),
            "person_against_company": Feature("one name is a person's and one a company's", is_reason=True),
            "place_conflict": Feature("the places differ", sign=-1, is_reason=True),
            "personal_name_conflict": Feature("the personal names differ", sign=-1, is_reason=True),
            "distinctive_conflict": Feature("the distinctive parts differ", sign=-1, is_reason=True),
            "type_conflict": Feature("the types of organization differ", sign=-1, is_reason=True),
            "activity_conflict": Feature("the activities differ", sign=-1, is_reason=True),
            "leading_phrase": Feature("one name starts with a phrase such as 'Friends of'"),
            "description_count": Feature("how many of the two names only describe an activity or a place"),
            "person_count": Feature("how many of the two names are persons'"),
            "distinctive_extra": Feature("a distinctive word is unshared"),
            "type_extra": Feature("a type of organization is unshared"),
            "activity_extra": Feature("an activity is unshared"),
            "place_extra": Feature("a place is unshared"),
            "personal_name_extra": Feature("a given name or a surname is unshared"),
            "first_identifying_unmatched": Feature("the names whose first identifying word is unshared", sign=-1),
            "min_distinctive_coverage": Feature("the lower matched fraction of the identifying words", sign=1),
            "max_distinctive_coverage": Feature("the higher matched fraction of the identifying words", sign=1),
            "shared_distinctive": Feature("the number of shared distinctive words"),
            "shared_types": Feature("the number of shared types of organization"),
            "shared_places": Feature("the number of shared places"),
            "shared_personal_names": Feature("the number of shared given names and surnames"),
            "inexact_identifying": Feature("the identifying words that match inexactly"),
            "inexact_first_token": Feature("the first word is identifying, and matches inexactly"),
            "inexact_proper_nouns": Feature("of two spellings, how many are a known place or personal name", sign=-1),
            "inexact_place": Feature("a place matches inexactly"),
            "shortened_identifying": Feature("an identifying word is the start or the skeleton of another"),
            "typo_common_words": Feature("of two spellings, how many are a known activity or type"),
        },
    ),
    "word_order": FeatureGroup(
        "word order",
        {
            "reordered": Feature("the words are in another order", sign=-1, is_reason=True),
            "reordered_at_comma": Feature("a comma explains the order", sign=1),
        },
    ),
    "numbers": FeatureGroup(
        "numbers and series letters",
        {
            "numbers_conflict": Feature("the numbers, series letters or initials differ", is_reason=True),
            "number_extra": Feature("a number is in one name only", sign=-1, is_reason=True),
            "regrouped_digits": Feature("digits are grouped in another way", sign=-1, is_reason=True),
            "series_letter": Feature("a series letter is in one name only", sign=-1, is_reason=True),
            "code_extra": Feature("an account code is in one name only", is_reason=True),
            "letter_extra": Feature("a single letter is in one name only", sign=-1, is_reason=True),
        },
    ),
    "removed_text": FeatureGroup(
        "text that normalization removed",
        {
            "removed_conflict": Feature("the names lost different sites, numbers or affixes", sign=-1, is_reason=True),
            "removed_extra": Feature("one name lost a site, a number or an affix", sign=-1, is_reason=True),
            "removed_number": Feature("the removed text has a number"),
            "removed_place": Feature("the removed text has a place"),
            "removed_site_word": Feature("the removed text has a word such as 'Store'"),
            "removed_other_word": Feature("the removed text has another word"),
        },
    ),
    "regions": FeatureGroup(
        "state and country tags",
        {
            "regions_conflict": Feature("the names are tagged with different states or countries", is_reason=True),
            "region_extra": Feature("one name is tagged with a state or country", is_reason=True),
        },
    ),
    "legal_forms": FeatureGroup(
        "legal forms",
        {
            "different_jurisdiction_forms": Feature("legal forms of different countries", sign=-1, is_reason=True),
            "different_form_types": Feature("different kinds of legal form", sign=-1, is_reason=True),
            "compatible_forms": Feature("compatible legal forms", sign=-1, is_reason=True),
            "misplaced_legal_form": Feature(
                "the first word is read as a legal form that seldom leads", sign=-1, is_reason=True
            ),
            "ambiguous_legal_form": Feature("the first word is read as a legal form", sign=-1, is_reason=True),
            "one_legal_form": Feature("only one name has a legal form", is_reason=True),
            "same_legal_form": Feature("the same legal form"),
            "only_shorter_has_form": Feature("only the shorter name has a legal form"),
        },
    ),
    "aliases": FeatureGroup(
        "second names",
        {
            "both_aliases": Feature("only the two second names match", sign=-1, is_reason=True),
            "acronym_alias": Feature("the acronym in brackets matches", sign=-1, is_reason=True),
            "alias": Feature("a second name matches", sign=-1, is_reason=True),
            "former_name": Feature("a former name matches", sign=-1, is_reason=True),
        },
    ),
}
FEATURES = {name: feature for group in FEATURE_GROUPS.values() for name, feature in group.features.items()}
FEATURE_COUNT = len(FEATURES)
FEATURE_DTYPE = np.dtype([(name, "f4") for name in FEATURES])  # a view of one matrix row, with named columns


def build_feature_mask(names: Collection[str]) -> BoolArray:
    """Return a mask of shape `(FEATURE_COUNT,)` that selects `names`. An unknown name raises ValueError."""
    mask = np.zeros(FEATURE_COUNT, bool)
    mask[[list(FEATURES).index(name) for name in names]] = True
    return mask
