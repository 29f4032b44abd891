"""The registry of field types.

To add one, subclass `base.FieldType` in a new module, and list it here and in `options.FIELD_TYPE_NAMES`.
Its column names go under `[headings]` in `rules/columns.toml`. `scoring.field_weights` combines the evidence.
"""

from collections.abc import Sequence

from matcher.fields.types.address import AddressType, TownType
from matcher.fields.types.base import FieldType
from matcher.fields.types.identifier import IdentifierType
from matcher.fields.types.phone import PhoneType
from matcher.fields.types.postcode import PostcodeType
from matcher.fields.types.region import CountryType, RegionType
from matcher.fields.types.text import AliasType, AmountType, CodeType, DateType, ProseType, TextType
from matcher.fields.types.website import EmailType, WebsiteType

_TYPE_CLASSES = (
    AddressType,
    AliasType,
    AmountType,
    CodeType,
    CountryType,
    DateType,
    EmailType,
    IdentifierType,
    PhoneType,
    PostcodeType,
    ProseType,
    RegionType,
    TextType,
    TownType,
    WebsiteType,
)
FIELD_TYPES: dict[str, FieldType] = {
    field_type.full_name: field_type
    for type_class in _TYPE_CLASSES
    for field_type in map(type_class, ["", *type_class().list_variants()])
}


def get_field_types(type_names: Sequence[str]) -> tuple[FieldType, ...]:
    return tuple(FIELD_TYPES[type_name] for type_name in type_names)


DEFAULT_TYPE = FIELD_TYPES["text"]
# Inference takes the first type that matches the sample.
DETECTION_ORDER = get_field_types(
    ["email", "website", "date", "amount", "identifier", "postcode", "phone", "address", "country", "town"]
)
TEXT_SUBTYPES = get_field_types(["date", "amount", "code", "prose"])

_SITE_LOCATION_PRIORITY = ("address", "postcode", "town", "phone", "region", "country")
_COMPANY_LOCATION_PRIORITY = ("town", "postcode", "address", "region", "country")


def select_location_type(type_names: Sequence[str], *, is_site_level: bool) -> str | None:
    """Return which of `type_names` best distinguishes two sites, or the First Baptist Churches of two towns."""
    priority = _SITE_LOCATION_PRIORITY if is_site_level else _COMPANY_LOCATION_PRIORITY
    return next((type_name for type_name in priority if type_name in type_names), None)
