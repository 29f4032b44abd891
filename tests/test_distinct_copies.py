"""With `distinct`, a row joins the register row that it is a copy of."""

import pandas as pd
import pytest

import matcher

REGISTER = pd.DataFrame({"name": [f"Norvale Foods - {town}" for town in ("Leeds", "Bristol", "Dundee", "Cardiff")]})


def get_joined_rows(vendors, register=REGISTER, **options):
    """Return the register row in each vendor's cluster, or -1."""
    cluster_ids = matcher.dedupe({"register": register, "vendors": vendors}, distinct="register", **options).cluster_id
    return pd.Index(cluster_ids[: len(register)]).get_indexer(cluster_ids[len(register) :]).tolist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("respell", [str, str.upper, lambda name: name.replace(" - ", " – ")])
def test_a_copy_joins_its_own_register_row(respell, seed):
    vendors = REGISTER.sample(6, replace=True, random_state=seed)
    assert get_joined_rows(vendors.assign(name=vendors.name.map(respell))) == vendors.index.tolist()


def test_a_copy_with_more_values_joins_its_own_register_row():
    vendors = REGISTER.assign(phone=[f"0113 496 072{index}" for index in range(4)])
    assert get_joined_rows(vendors, REGISTER.assign(phone=""), compare="phone") == [0, 1, 2, 3]


def test_an_identifier_outweighs_an_equal_name():
    register = pd.DataFrame({"name": ["Norvale Foods Ltd", "Norvale Food Ltd"], "tax_id": ["04812377", "09917345"]})
    assert get_joined_rows(register[:1].assign(tax_id="09917345"), register, compare="tax_id") == [1]


def test_a_decision_can_move_a_copy():
    register, vendors = REGISTER.assign(id=[*"abcd"]), REGISTER[:1].assign(id="v")
    decisions = pd.DataFrame({"decision": ["yes"], "left_id": ["v"], "right_id": ["b"]})
    assert get_joined_rows(vendors, register, id="id", decisions=decisions) == [1]
