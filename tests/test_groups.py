"""Corporate groups: brands, governments, domains, parents, lasting ids, and the fallback in link."""

import itertools

import pandas as pd
import pytest
from helpers import read_sample

import matcher
from matcher import MatcherError
from matcher.cli import run_command

VENDORS = read_sample("vendors.csv")


def get_groups(names, **options):
    """Return the sets of names in each group of more than one row."""
    result = matcher.dedupe(names, groups=True, **options)
    return {
        name: set(rows.iloc[:, 0]) for (_, name), rows in result.groupby(["group_id", "group_name"]) if len(rows) > 1
    }


def build_parents(*rows):
    return pd.DataFrame(rows, columns=["name", "parent"])


def test_a_brand_joins_legal_entities_and_names_their_group():
    members = {"Zentrava LLP", "Zentrava Consulting", "Zentrava Canada Holdings Inc"}
    names = [*members, "Orlino Consulting"]
    assert get_groups(names) == {"Zentrava": members}
    assert matcher.dedupe(names, groups=True).cluster_id.nunique() > 2


def test_group_columns_appear_only_on_request():
    assert "group_id" not in matcher.dedupe(["Zentrava LLP"])
    result = matcher.dedupe(["Zentrava LLP", "", ""], groups=True)
    assert result.group_name[0] == "Zentrava LLP" and result.group_id.nunique() == 3
    assert matcher.dedupe([], groups=True).empty


@pytest.mark.parametrize(
    "names",
    [
        ["Smith Plumbing", "Smith Dental", "Smith Ltd"],
        ["Martinez Roofing", "Martinez Bakery"],
        ["Dayton Plumbing", "Dayton Dental Care"],
        ["New York Plumbing", "New York Bakery"],
        ["First National Bank", "First National Plumbing"],
        ["Quality Roofing", "Quality Foods"],
        ["First Baptist Church of Dayton", "First Baptist Church of Waco", "First Baptist Church"],
        ["Quernay Judo Club", "Quernay Rowing Club"],
        ["Chamber of Commerce of Dayton", "Chamber of Commerce of Waco", "Chamber of Commerce"],
        ["Boulangerie Verdet", "Boulangerie Sauvin"],
        ["City of Dayton", "City of Waco", "Dayton County"],
        ["Ordway County Farm Bureau", "Ordway County Historical Society", "Ordway County"],
    ],
)
def test_a_place_a_surname_or_a_common_phrase_is_not_a_brand(names):
    result = matcher.dedupe(names, groups=True)
    assert result.group_id.nunique() == result.cluster_id.nunique() > 1


def test_a_government_includes_its_departments():
    members = {"County of Ordway", "Ordway County Sheriff", "Ordway County Department of Public Health"}
    groups = get_groups([*members, "Ordway County Community College", "Ordway Plumbing"])
    assert list(groups.values()) == [members]


def test_groups_do_not_chain_through_a_joint_venture():
    names = ["Zentrava Inc", "Zentrava Marine", "Zentrava Orlino Joint Venture", "Orlino Inc", "Orlino Aerospace"]
    result = matcher.dedupe(names, groups=True)
    assert result.group_id[0] == result.group_id[1] != result.group_id[3] == result.group_id[4]


@pytest.mark.parametrize(
    "wording", ["{}, a subsidiary of {}", "{} a wholly owned subsidiary of {}", "{} (division of {})"]
)
def test_a_name_can_state_its_parent(wording):
    members = {wording.format("Orlino Marine", "Zentrava Inc"), "Zentrava Incorporated"}
    assert get_groups([*members, "Kelvaro Marine"]) == {"Zentrava": members}


def test_a_stated_parent_need_not_be_in_the_list():
    members = {"Orlino, a subsidiary of Zentrava Inc", "Kelvaro, a division of Zentrava Inc"}
    assert get_groups(list(members)) == {"Zentrava Inc": members}


def test_a_rare_domain_joins_groups_and_free_mail_does_not():
    table = pd.DataFrame(
        {
            "name": ["Orlino Marine", "Kelvaro Foods", "Brantova Paints", "Dursley Tiles"],
            "email": ["ap@zentrava.com", "sales@zentrava.com", "brantova@gmail.com", "dursley@gmail.com"],
        }
    )
    assert list(get_groups(table, compare=["email"]).values()) == [{"Orlino Marine", "Kelvaro Foods"}]


def test_the_domain_of_an_agent_with_many_clients_joins_nothing():
    names = [f"{first}{last} Ltd" for first in ("Orl", "Kelv", "Brant", "Durs") for last in ("ino", "aroth", "uvex")]
    table = pd.DataFrame({"name": names, "email": [f"client{index}@agentia.com" for index in range(12)]})
    assert get_groups(table, compare=["email"]) == {}


def test_parents_are_matched_fuzzily_through_several_levels():
    parents = build_parents(("Orlino Marine Limited", "Kelvaro Foods Inc."), ("KELVARO FOODS", "Zentrava Holdings plc"))
    members = {"ORLINO MARINE LTD", "Kelvaro Foods Incorporated", "Zentrava Holdings PLC", "Zentrava Logistics"}
    assert get_groups([*members, "Brantova Paints"], parents=parents) == {"Zentrava Holdings plc": members}


def test_parents_win_over_a_brand():
    names = ["Zentrava LLP", "Zentrava Logistics", "Zentrava Marine", "Orlino Inc"]
    assert get_groups(names, parents=build_parents(("Zentrava Marine", "Orlino Inc"))) == {
        "Zentrava": {"Zentrava LLP", "Zentrava Logistics"},
        "Orlino Inc": {"Zentrava Marine", "Orlino Inc"},
    }


@pytest.mark.parametrize(
    ("parents", "message"),
    [
        (
            build_parents(("Brantova", "Orlino"), ("Orlino", "Kelvaro Inc"), ("Kelvaro", "ORLINO")),
            "cycle.*: line 3 puts 'Orlino' under 'Kelvaro Inc'; line 4 puts 'Kelvaro' under 'ORLINO'.$",
        ),
        (build_parents(("Orlino", "Kelvaro"), ("Orlino", "Zentrava")), "two different parents.*line 2.*line 3"),
        (pd.DataFrame({"child": ["Orlino"], "owner": ["Kelvaro"]}), "needs the columns 'name' and 'parent'"),
    ],
)
def test_an_invalid_parent_table_is_rejected(parents, message):
    with pytest.raises(MatcherError, match=message):
        matcher.dedupe(["Orlino"], parents=parents)


def test_a_root_may_be_its_own_parent_or_have_none():
    parents = build_parents(("Orlino", "Kelvaro"), ("Kelvaro", "Kelvaro"), ("Zentrava", ""))
    assert get_groups(["Orlino", "Kelvaro", "Zentrava"], parents=parents) == {"Kelvaro": {"Orlino", "Kelvaro"}}


def test_group_ids_last_when_the_group_changes():
    previous = matcher.dedupe(["Zentrava Marine", "Zentrava Foods", "Orlino Inc"], groups=True)
    names = ["Zentrava Marine", "Zentrava Foods", "Orlino Inc", "Kelvaro Inc"]
    parents = build_parents(("Zentrava Marine", "Brantova AG"), ("Zentrava Foods", "Brantova AG"))
    result = matcher.dedupe(names, previous=previous, parents=parents)
    assert result.group_id[:3].tolist() == previous.group_id.tolist()
    assert result.group_name[0] == "Brantova AG" and result.group_id.nunique() == 3


def test_a_group_that_splits_leaves_its_id_with_the_larger_part():
    names = ["Zentrava Marine", "Zentrava Foods", "Zentrava Paints"]
    previous = matcher.dedupe(names, groups=True)
    result = matcher.dedupe(names, previous=previous, parents=build_parents(("Zentrava Marine", "Orlino Inc")))
    assert (result.group_id == previous.group_id).tolist() == [False, True, True]


def test_groups_are_whole_clusters_in_any_row_order():
    result = matcher.dedupe(VENDORS, groups=True)
    assert (result.groupby("cluster_id").group_id.nunique() == 1).all()
    assert result.group_id.nunique() < result.cluster_id.nunique()
    shuffled = matcher.dedupe(VENDORS.sample(frac=1, random_state=0), groups=True).sort_index()
    assert shuffled.equals(result)


def test_the_thread_count_does_not_change_groups():
    brands = [f"Zen{first}{second}ava" for first in "bdfgklmnpr" for second in ("or", "il", "ux", "em", "yt")]
    names = [f"{brand} Fund {number}" for brand in brands for number in range(200)]
    single, multiple = (matcher.dedupe(names, groups=True, threads=count).group_name for count in (1, 3))
    assert single.equals(multiple) and set(single) == set(brands)


def test_link_falls_back_to_the_group_and_says_so():
    reference = ["Zentrava LLP", "Zentrava Marine Ltd", "Smith Plumbing Ltd"]
    queries = ["ZENTRAVA MARINE LIMITED", "Zentrava Aerospace Inc", "Smith Dental", "Kelvaro Foods"]
    links = matcher.Reference(reference).score(queries, parents=build_parents(("Kelvaro Foods", "Zentrava LLP")))
    result = links.link()
    assert result.match_status.tolist() == ["match", "group", "none", "group"]
    assert result.ref_name.notna().tolist() == [True, False, False, False]
    assert result.group_name.fillna("").tolist() == ["Zentrava LLP", "Zentrava LLP", "", "Zentrava LLP"]
    assert [links.summary()[status] for status in ("match", "group", "none")] == [1, 2, 1]


@pytest.mark.parametrize("marker", ["Zentrava Logistics Ltd", "Independent", "NO PARENT", "(standalone)"])
def test_a_company_that_is_its_own_parent_leaves_its_group(marker):
    members = {"Zentrava LLP", "Zentrava Consulting"}
    parents = build_parents(("Zentrava Logistics Ltd", marker), ("Orlino Inc", "Independent"))
    assert get_groups([*members, "Zentrava Logistics Ltd", "Orlino Inc"], parents=parents) == {"Zentrava": members}


@pytest.mark.parametrize("parent", ["", "N/A", "unknown"])
def test_a_blank_parent_changes_nothing(parent):
    members = {"Zentrava LLP", "Zentrava Consulting"}
    assert get_groups(list(members), parents=build_parents(("Zentrava Consulting", parent))) == {"Zentrava": members}


@pytest.mark.parametrize(
    "chain",
    [
        ["Orlino Marine Ltd", "Orlino Marine Holdings Ltd", "Orlino Marine PLC"],
        ["Orlino Marine Ltd", "Orlino Marine Group", "Orlino Marine"],
        ["Orlino Marine Ltd", "Kelvaro Bidco Ltd", "Orlino Marine PLC"],
    ],
)
def test_a_chain_of_similar_names_is_no_cycle(chain):
    assert matcher.dedupe(chain[:1], parents=build_parents(*itertools.pairwise(chain))).group_name[0] == chain[-1]


def test_towns_of_different_states_are_different_governments():
    names = ["City of Ordway, Ohio", "City of Ordway Police Department, Ohio", "City of Ordway, Texas"]
    assert list(get_groups(names).values()) == [set(names[:2])]


def test_a_group_has_the_usual_spelling_of_its_brand():
    names = ["ZENTRAVA MARINE", "Zentrava Foods Inc", "Zentrava&rsquo;s Catering", "Zentrava-Paints", "zentrava llp"]
    assert list(get_groups(names)) == ["Zentrava"]


@pytest.mark.parametrize(
    ("names", "brand"),
    [(["TESCO STORES 2041", "TESCO PETROL", "tesco mobile"], "Tesco"), (["KFC", "Kentucky Fried Chicken"], "KFC")],
)
def test_a_known_brand_is_a_group_even_in_a_short_list(names, brand):
    assert get_groups(names) == {brand: set(names)}


def test_a_family_business_stays_out_of_a_known_brand():
    assert get_groups(["Ford Motor Company", "Ford Plumbing & Heating", "Ford & Sons Funeral Directors"]) == {}


def test_a_shared_acronym_is_no_group():
    assert get_groups(["RBC Capital Markets", "RBC Bearings"]) == {}


def test_no_priors_turns_the_known_brands_off():
    names = ["Johnson & Johnson", "Janssen Pharmaceutica NV"]
    assert get_groups(names) == {"Johnson & Johnson": set(names)} and get_groups(names, priors=False) == {}


def test_only_a_member_has_a_score():
    scores = matcher.dedupe(["Zentrava LLP", "Zentrava Consulting", "Orlino Inc"], groups=True).group_score
    assert scores[:2].between(0.5, 1).all() and scores.isna().tolist() == [False, False, True]


def test_link_names_the_head_of_the_group():
    reference = pd.DataFrame({"id": [1, 2, 3], "name": ["Zentrava Marine", "Zentrava Holdings Inc", "Orlino Inc"]})
    queries = ["Zentrava Marine", "Zentrava Foods Canada", "Orlino", "Kelvaro"]
    result = matcher.link(queries, reference, ref_id="id", groups=True)
    assert result.group_ref_id.fillna(0).tolist() == [2, 2, 3, 0]
    parents = build_parents(("Zentrava Holdings Inc", "Orlino Inc"), ("Zentrava Marine", "Zentrava Holdings Inc"))
    assert matcher.link(queries[:1], reference, ref_id="id", parents=parents).group_ref_id.tolist() == [3]


def test_one_query_does_not_affect_the_group_of_another():
    names = VENDORS.name.drop_duplicates()
    reference, queries = (
        matcher.Reference(names[::3].tolist()),
        [f"{name.split()[0]} Europe" for name in names[1::4] if name],
    )
    columns = ["match_status", "group_id", "group_name", "group_score"]
    together = reference.link(queries, groups=True)[columns]
    assert together.group_id.notna().sum() > 10
    for start in range(3):
        assert reference.link(queries[start::3], groups=True)[columns].equals(together[start::3].reset_index(drop=True))


def test_the_command_reads_a_parents_file(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("name\nOrlino Ltd\nKelvaro Inc\n")
    (tmp_path / "parents.csv").write_text("Name;Parent\nOrlino Limited;Kelvaro\n")
    paths = [str(tmp_path / name) for name in ("in.csv", "parents.csv", "out.csv")]
    assert run_command(["dedupe", paths[0], "--parents", paths[1], "-o", paths[2]]) == 0
    assert pd.read_csv(paths[2]).group_name.tolist() == ["Kelvaro", "Kelvaro"]


@pytest.mark.parametrize("bystanders", [[], ["Ford Plumbing"], ["Ford Law Office", "Ford Barber Shop"]])
@pytest.mark.parametrize("site", ["FORD VAN DYKE PLANT", "Ford Dagenham Warehouse"])
def test_a_site_joins_a_famous_brand_in_a_short_list(site, bystanders):
    members = {"Ford Motor Company", site}
    assert get_groups([*members, *bystanders]) == {"Ford": members}


@pytest.mark.parametrize(
    ("members", "stranger"),
    [
        ({"Shell Oil Company", "Shell Chemical LP", "Shell Energy Retail Ltd"}, "Shell Roofing"),
        ({"Siemens AG", "Siemens Healthineers", "Siemens Mobility GmbH"}, "Siemens Bakery"),
        ({"Amazon", "Amazon Logistics", "Amazon Fulfillment Center"}, "Amazon Landscaping"),
    ],
)
def test_subsidiaries_join_a_famous_brand_and_a_small_trade_does_not(members, stranger):
    assert list(get_groups([*members, stranger]).values()) == [members]


@pytest.mark.parametrize(
    "names",
    [
        ["ΓΕΝΙΚΟ ΝΟΣΟΚΟΜΕΙΟ ΛΑΡΙΣΑΣ", "ΓΕΝΙΚΟ ΝΟΣΟΚΟΜΕΙΟ ΧΑΝΙΩΝ", "ΓΕΝΙΚΟ ΝΟΣΟΚΟΜΕΙΟ ΒΟΛΟΥ"],
        ["Городская больница Твери", "Городская больница Омска"],
        ["Szpital Powiatowy w Zawierciu", "Szpital Powiatowy w Radomsku"],
        ["Zhejiang Orlino Textile", "Zhejiang Kelvaro Pump"],
        ["T/A Juno", "T/A Bradford Travel", "T/A Bar Cars"],
    ],
)
def test_a_generic_phrase_of_any_language_is_not_a_brand(names):
    assert matcher.dedupe(names, groups=True).group_id.nunique() == len(names)


def test_the_namesake_of_an_acronym_stays_out_of_its_owners_group():
    assert get_groups(["Royal Bank of Canada", "RBC Bearings"]) == {}


def test_a_contractor_stays_out_of_its_clients_group():
    members = {"Zentrava LLP", "Zentrava Consulting", "Zentrava Marine"}
    assert get_groups([*members, "Orlino Catering at Zentrava"]) == {"Zentrava": members}


@pytest.mark.parametrize("brand", ["Tessaline", "Quorvanta", "Brellix"])
def test_an_invented_word_joins_two_activities_in_a_short_list(brand):
    members = {f"{brand} Consulting LLP", f"{brand} Audit LLP"}
    assert get_groups([*members, "Orlino Marine Ltd", "Kelvaro Foods"]) == {brand: members}
