"""Short free text: the default field type, and the base of the text subtypes."""

from matcher.fields.types.base import FieldType


class TextType(FieldType):
    name = "text"
    max_agreement_weight = 4.0
    prior_disagreement_rate = 0.25
    is_text = True
    is_circumstantial = True
    max_block_entities: int | None = 8
