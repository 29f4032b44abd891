"""Invented training data: pair templates, and companies with many misspellings."""

import random
import string

import pandas as pd

from retraining.datasets import DedupeDataset

_BRAND_STARTS = "Bral Corv Dresk Fenw Galm Hurd Jasp Kolv Lumb Morv Nesk Orl Pelv Quor Rusk Selm Torv Ulb Vesk Zarn"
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
_HAN_CHARACTERS = "鑫瑞恒泰宏达盛源丰隆凯博润嘉诚腾骏睿"
_LONG_TRADE_WORDS = "Pharmaceutical Laboratories Environmental Technologies Construction Manufacturing Consulting"
_MISSPELLING_COUNTS = (30, 60, 120, 250, 500)


def _generate_brand(generator: random.Random) -> str:
    return "".join(generator.choice(parts.split()) for parts in (_BRAND_STARTS, _BRAND_MIDDLES, _BRAND_ENDS))


def expand_templates(pairs: pd.DataFrame, copy_count: int) -> pd.DataFrame:
    """Return `pairs` from `read_labeled_pairs`, with `copy_count` seeded random expansions of each template."""
    generator = random.Random(0)
    rows = []
    for left, right, is_match in pairs.itertuples(index=False):
        for _ in range(copy_count if "{" in left else 1):
            values = {key: _generate_brand(generator) for key in "AB"}
            values.update(zip("TU", generator.sample(_TRADE_WORDS.split(), 2), strict=True))
            values.update(zip("HIJ", generator.sample(_HAN_CHARACTERS, 3), strict=True))
            values.update(zip("PQ", generator.choice(_SIMILAR_PROPER_NAMES.split()).split("/"), strict=True))
            rows.append((left.format_map(values), right.format_map(values), is_match))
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
