"""Invented training data: pair templates, and companies with many misspellings."""

import random
import re
import string
from collections.abc import Mapping

import pandas as pd

from matcher.names.word_roles import GIVEN_NAME, PLACE, SURNAME, WORD_ROLES_FILE
from matcher.runtime.resources import RULES_DIRECTORY
from retraining.datasets import DedupeDataset, read_string_table

_BRAND_STARTS = (
    "Bral Corv Dresk Fenw Galm Hurd Jasp Kolv Lumb Morv Nesk Orl Pelv Quor Rusk Selm Torv Ulb Vesk Zarn Ashb Blenk "
    "Crest Dunst Elm Frayl Grov Harb Inv Kest Lind Marsh Northw Ott Prest Rav Stanw Thorn Wexl Yard"
)
_BRAND_MIDDLES = "ab ed ig ol um an er is ov ul"
_BRAND_ENDS = "ax en ia ock un ard elle is or yne a o ex um"
_TRADE_WORDS = (
    "Plastics Logistics Foods Engineering Dental Software Timber Roofing Energy Media Textiles Motors Aviation "
    "Chemicals Printing Security Marine Furniture Steel Robotics Travel Insurance Packaging Mining Dairy Optics"
)
_SIMILAR_PROPER_NAMES = (
    "Dayton/Layton Canton/Clanton Fairmont/Fairmount Hampton/Hamilton Kingston/Kinston Lynden/Linden Malden/Walden "
    "Morris/Norris Newark/Newmark Preston/Creston Reading/Redding Salina/Salinas Sutton/Dutton Tyler/Taylor "
    "Wilton/Milton Ashland/Ashlane Bedford/Medford Brighton/Brixton Camden/Hamden Chester/Chesterton Dover/Denver "
    "Elgin/Elkin Fulton/Felton Granville/Grandville Greenville/Greeneville Hanover/Andover Jackson/Jacksonville "
    "Lancaster/Doncaster Lexington/Livingston Monroe/Conroe Norwood/Northwood Oakdale/Oakvale Pittsburg/Pittsfield "
    "Raleigh/Rayleigh Seaford/Sanford Stamford/Stafford Trenton/Renton Vernon/Verdon Wheaton/Wharton Johnson/Johnston "
    "Peterson/Paterson Hudson/Judson Arlington/Darlington Burlington/Arlington Richland/Richmond Zambia/Gambia"
)
_CYRILLIC = str.maketrans(string.ascii_lowercase, "абцдефгхийклмнопкрстувшжыз")
_HAN_CHARACTERS = "鑫瑞恒泰宏达盛源丰隆凯博润嘉诚腾骏睿"
_LONG_TRADE_WORDS = "Pharmaceutical Laboratories Environmental Technologies Construction Manufacturing Consulting"
_MISSPELLING_COUNTS = (30, 60, 120, 250, 500)


def _generate_brand(generator: random.Random) -> str:
    return "".join(generator.choice(parts.split()) for parts in (_BRAND_STARTS, _BRAND_MIDDLES, _BRAND_ENDS))


def _misspell(word: str, generator: random.Random) -> str:
    """Return `word` with a letter after the first deleted, doubled, inserted, replaced or swapped with the next."""
    index = generator.randrange(1, len(word) - 1)
    letter, next_letter = word[index], word[index + 1]
    vowel = generator.choice("aeiou".replace(letter, ""))
    edits = ["", 2 * letter, letter + vowel, *([vowel] if letter in "aeiou" else [])]
    misspellings = [word[:index] + edit + word[index + 1 :] for edit in edits]
    return generator.choice([*misspellings, word[:index] + next_letter + letter + word[index + 2 :]])


def _load_proper_nouns() -> dict[str, list[str]]:
    """Return the lexicon's unambiguous given names, surnames and places, by template field."""
    lexicon = read_string_table(RULES_DIRECTORY / WORD_ROLES_FILE)
    lexicon = lexicon[lexicon.word.str.fullmatch("[a-z]{5,10}")]
    fields = {"G": GIVEN_NAME, "F": GIVEN_NAME, "S": SURNAME, "R": SURNAME, "L": PLACE, "M": PLACE}
    return {field: list(lexicon.word[lexicon.roles == str(role)].str.title()) for field, role in fields.items()}


def _draw_fields(proper_nouns: Mapping[str, list[str]], generator: random.Random) -> dict[str, str]:
    values = {key: _generate_brand(generator) for key in "AB"}
    values.update({key: generator.choice(words) for key, words in proper_nouns.items()})
    for key in "LMS":  # the lexicon lacks most small places and rare surnames
        values[key] = generator.choice([values[key], _generate_brand(generator)])
    values.update(zip("TU", generator.sample(_TRADE_WORDS.split(), 2), strict=True))
    values.update(zip("HIJ", generator.sample(_HAN_CHARACTERS, 3), strict=True))
    values.update(zip("PQ", generator.choice(_SIMILAR_PROPER_NAMES.split()).split("/"), strict=True))
    values.update({key.lower(): _misspell(values[key], generator) for key in "ABG"})
    values.update({key: values[source].lower().translate(_CYRILLIC) for key, source in ("CA", "DB", "ca")})
    return values


def _choose_alternatives(line: str, generator: random.Random) -> str:
    """Replace each `<a|b>` with one alternative. A `<>` repeats the first choice, and a `<!>` takes another one."""
    groups = [group.split("|") for group in re.findall(r"<([^<>]*\|[^<>]*)>", line)]
    if not groups:
        return line
    first, other = generator.sample(groups[0], 2)
    choices = iter([first, *(generator.choice(group) for group in groups[1:])])
    return re.sub(r"<[^<>]*\|[^<>]*>", lambda _: next(choices), line).replace("<>", first).replace("<!>", other)


def expand_templates(pairs: pd.DataFrame, copy_count: int, seed: int = 0) -> pd.DataFrame:
    """Return `pairs` from `read_labeled_pairs`, with `copy_count` seeded random expansions of each template."""
    generator = random.Random(seed)
    proper_nouns = _load_proper_nouns()
    rows = []
    for left, right, is_match in pairs.itertuples(index=False):
        for _ in range(copy_count if "{" in left else 1):
            line = _choose_alternatives(f"{left}\t{right}", generator).format_map(_draw_fields(proper_nouns, generator))
            rows.append((*(" ".join(name.split()) for name in line.split("\t")), is_match))
    return pd.DataFrame(rows, columns=pairs.columns)


def build_misspelling_dataset() -> DedupeDataset:
    """Return companies with up to hundreds of misspellings each. No ledger has that many, but scanned lists do."""
    generator = random.Random(0)
    rows: list[tuple[int, str, int]] = []
    for entity, count in enumerate(2 * _MISSPELLING_COUNTS):
        words = [*generator.sample(_LONG_TRADE_WORDS.split(), 1 + entity % 2), generator.choice(_TRADE_WORDS.split())]
        name = " ".join([_generate_brand(generator), *words])
        for _ in range(count):
            characters = list(name)
            for index in generator.sample(range(len(name)), generator.randint(1, 2)):
                letter = generator.choice(string.ascii_lowercase)
                characters[index] = generator.choice(["", letter, letter, name[index] + letter])
            rows.append((len(rows), "".join(characters), entity))
    return DedupeDataset("misspellings", pd.DataFrame(rows, columns=["id", "name", "entity"]))
