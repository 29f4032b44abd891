"""The report file and the app as a person uses them, in a headless browser."""

import codecs
import random
import shlex
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_csv

import matcher
from matcher.cli import run_command
from matcher.report import render, row_data
from matcher.resolution.run import ReviewPairs
from matcher.scoring.scale import SCORE_SCALE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

# Only a failing test waits this long. The default for assertions, 5 s, may be too short on a loaded machine.
TIMEOUT_MILLISECONDS = 60_000
expect.set_options(timeout=TIMEOUT_MILLISECONDS)

# An animated scroll, such as that of Space, would still move the page after the test has scrolled it.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-smooth-scrolling"]
# Rows 0 to 4 are one cluster, and rows 5 and 6 another. Every other row is a cluster by itself.
NAMES = [
    "Tessel Freight Ltd",
    "Tessel Freight Ltd",
    "TESSEL FREIGHT LIMITED",
    "Tessel Freight, Ltd.",
    "tessel freight ltd",
    "Müller Bau GmbH",
    "MÜLLER BAU GMBH",
    "Orvane Dairy AB",
    "Quillon Forge Inc",
    "Bramble & Finch LLP",
    "Łódź Tkaniny",
]
ORVANE, QUILLON, BRAMBLE, LODZ = range(7, 11)
TRIANGLE = [(ORVANE, QUILLON), (QUILLON, BRAMBLE), (ORVANE, BRAMBLE)]
RANDOM_ACTION_COUNT = 15
INDEPENDENT = [(0, ORVANE), (5, QUILLON), (BRAMBLE, LODZ)]


def build_frame(names=NAMES):
    return pd.DataFrame({"name": names, "id": [f"V-{index:03}" for index in range(len(names))]}, dtype="str")


def render_questions(row_pairs, frame=None, title="vendors.csv", **options):
    """Render a real run that asks about `row_pairs`, so that the tests do not depend on the model's scores."""
    matches = matcher.Matches(build_frame() if frame is None else frame, "name", **{"id": "id"} | options)
    run = matches.run
    left, right = np.array(row_pairs, int).reshape(-1, 2).T
    ids = matches.dedupe()["cluster_id"].to_numpy()
    scores = np.full(len(left), int(0.55 * SCORE_SCALE))
    pairs = ReviewPairs((run.table, run.table), (left, right), scores, ids[left] == ids[right], ["differs"] * len(left))
    run.select_review_pairs = lambda threshold, limit: pairs
    return matches.report(title=title)


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_page(browser, tmp_path):
    """Open HTML from a file in a new tab. An error, a CSP violation or a request fails the test."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    file = tmp_path / "report.html"
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda message: errors.append(message.text))
    context.on("request", lambda request: request.url == file.as_uri() or errors.append(request.url))

    def open_tab(html, init_script=""):
        file.write_bytes(html.encode())
        tab = context.new_page()
        tab.add_init_script(init_script)
        tab.goto(file.as_uri())
        expect(tab.locator("body[aria-busy]")).to_have_count(0)
        return tab

    yield open_tab
    context.close()
    assert errors == []


@pytest.fixture
def download_decisions(tmp_path):
    def download_file(tab):
        with tab.expect_download() as download:
            tab.click("#save")
        download.value.save_as(tmp_path / "decisions.csv")
        return tmp_path / "decisions.csv"

    return download_file


def send_keys(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def get_answers(tab):
    return tab.locator("#queue .verdict").all_text_contents()


def find_card(tab, query):
    tab.fill("#search", query)
    return tab.locator("#found article").first


def find_button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def list_clusters(decisions, **options):
    """Return the rows of each cluster of two or more."""
    result = matcher.dedupe(build_frame(), "name", decisions=decisions, **{"id": "id"} | options)
    return sorted(rows.tolist() for rows in result.groupby("cluster_id").indices.values() if len(rows) > 1)


def test_summary_counts_merges_questions_and_decisions_in_force(open_page, vendors):
    decisions = matcher.Matches(vendors, "name", id="vendor_id").review(0.9).head(1).assign(decision="no")
    matches = matcher.Matches(vendors, "name", id="vendor_id", decisions=decisions)
    review = matches.review(0.9, limit=None)
    merge_count = matches.dedupe(0.9)["cluster_id"].duplicated().sum()
    uncertain_count = (review["merged"] == "yes").sum()
    tab = open_page(matches.report(0.9))

    assert tab.locator("#totals dd").all_text_contents()[3:] == [str(merge_count), str(len(review))]
    expect(tab.locator("#trust")).to_contain_text(
        f"{merge_count - uncertain_count} confident and {uncertain_count} unc"
    )
    expect(tab.locator("#trust")).to_contain_text("in force: 0 same and 1 different")
    chart, marker = (tab.locator(part).bounding_box() for part in (".bars", ".threshold"))
    assert (marker["x"] - chart["x"]) / chart["width"] == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("names", [[], ["Orvane Ltd"], ["", ""]])
def test_no_rows_or_no_matches(open_page, names):
    tab = open_page(matcher.Matches(pd.Series(names, dtype="str")).report())
    send_keys(tab, "y", "u", "s")
    for text in ("no uncertain pairs", "No pair was close enough", "No rows were merged", "None were learned"):
        expect(tab.get_by_text(text)).to_be_visible()
    tab.fill("#search", "orvane")
    expect(tab.locator("#found h3")).to_have_count(names.count("Orvane Ltd"))


def test_search_folds_letters_and_finds_ids_and_decides_nothing(open_page):
    tab = open_page(render_questions(INDEPENDENT))
    cluster_id = matcher.dedupe(build_frame(), "name", id="id")["cluster_id"][ORVANE]
    queries = {"lodz": LODZ, "bramble and finch": BRAMBLE, "finch & bramble": BRAMBLE, "v-008": QUILLON}
    for query, row in (queries | {cluster_id: ORVANE, "yn": None}).items():
        send_keys(tab, "/")
        tab.keyboard.type(query)
        assert tab.locator("#found h3").all_text_contents() == ([] if row is None else [NAMES[row]])
        send_keys(tab, "Escape")
    expect(tab.locator("#progress")).to_have_text("0 of 3 decided")


def test_a_compressed_page_lists_every_search_result_and_reports_omitted_rows(open_page, monkeypatch):
    monkeypatch.setattr(render, "MAX_UNCOMPRESSED_BYTES", 0)
    monkeypatch.setattr(row_data, "MAX_ROWS", 120)
    tab = open_page(render_questions([], build_frame([f"Firm {number}" for number in range(130)])))
    tab.fill("#search", "firm")
    expect(tab.locator("#found-count")).to_contain_text("120 clusters found. This page has 120 of the 130 rows")
    for _ in range(3):
        tab.click("#found-items > .more")
    expect(tab.locator("#found h3")).to_have_count(120)


def test_search_ranks_whole_names_and_leading_words_first(open_page):
    expected_by_query = {
        "at&t": ["AT & T", "AT&T Mobility LLC", "Atlas and Tessel Ltd"],
        "oracle": ["Oracle", "Oracle Freight Corp", "Delphi Oracle Tours", "Oracles Ltd", "Coracle Boats"],
        "walmart": ["Wal-Mart Stores"],
    }
    names = ["Aurora Clearing", "Great Sands Trust", *(name for names in expected_by_query.values() for name in names)]
    tab = open_page(matcher.Matches(names[::-1]).report(1.0))
    for query, expected in expected_by_query.items():
        tab.fill("#search", query)
        assert tab.locator("#found h3").all_text_contents() == expected


def test_keys_decide_skip_and_undo_and_only_answers_are_saved(open_page, download_decisions):
    tab = open_page(render_questions(INDEPENDENT))
    send_keys(tab, "n", "ArrowLeft", "Y", "y", "u", "Control+y", "ArrowRight", "n")
    file = download_decisions(tab)
    assert file.read_bytes().startswith(codecs.BOM_UTF8)
    assert read_csv(file).drop(columns=["relation", "action"]).to_numpy().tolist() == [
        ["yes", "0.55", "no", "differs", NAMES[0], NAMES[ORVANE], "V-000", "V-007"],
        ["no", "0.55", "no", "differs", NAMES[BRAMBLE], NAMES[LODZ], "V-009", "V-010"],
    ]
    expect(tab.locator("#notice")).to_contain_text("Download requested")


def test_one_action_decides_one_visible_pair(open_page):
    tab = open_page(render_questions(INDEPENDENT))
    tab.dblclick("#yes")
    send_keys(tab, "Space", "Space", "Enter")
    assert get_answers(tab) == ["same", "", ""]

    tab.set_viewport_size({"width": 1000, "height": 300})
    for key in ("n", "Enter"):
        tab.focus("#no")
        tab.evaluate("scrollTo(0, document.body.scrollHeight)")
        send_keys(tab, key)
        assert get_answers(tab) == ["same", "", ""]
        expect(tab.locator("#pair .names").first).to_be_in_viewport()

    for key in ("Enter", "n"):
        for _ in range(3):
            tab.keyboard.down(key)
        tab.keyboard.up(key)
        assert get_answers(tab) == ["same", "different", ""]
        send_keys(tab, "u")


def test_a_key_after_the_last_question_changes_nothing(open_page):
    tab = open_page(render_questions(INDEPENDENT))
    send_keys(tab, "y", "y", "y", "n")
    assert get_answers(tab) == ["same"] * 3
    expect(tab.locator("#no")).to_be_disabled()


def test_implied_questions_are_skipped_and_a_contradiction_is_shown(open_page, download_decisions):
    tab = open_page(render_questions([*TRIANGLE, (0, LODZ)]))
    for _ in range(2):
        tab.locator("#yes").click()
    assert get_answers(tab) == ["same", "same", "same (implied)", ""]
    expect(tab.locator("#pair")).to_contain_text("Question 4")

    tab.locator("#previous").click()
    tab.locator("#no").click()
    assert tab.locator("#conflict li bdi").all_text_contents() == [
        "“Quillon Forge Inc” [V-008] is the same as “Bramble & Finch LLP” [V-009]",
        "“Orvane Dairy AB” [V-007] is the same as “Quillon Forge Inc” [V-008]",
    ]
    find_button(tab.locator("#conflict"), "Withdraw").first.click()
    tab.locator("#no").click()
    assert get_answers(tab) == ["same", "different (implied)", "different", ""]
    assert list_clusters(download_decisions(tab)) == [[0, 1, 2, 3, 4], [5, 6], [ORVANE, QUILLON]]


def test_a_question_shows_whole_clusters_and_conflicts_pass_through_them(open_page):
    tab = open_page(render_questions([(0, 5), (2, 6)]))
    assert tab.locator("#context .row-id code").count() == 7
    send_keys(tab, "y")
    assert get_answers(tab) == ["same", "same (implied)"]
    send_keys(tab, "ArrowLeft", "n")
    expect(tab.locator("#conflict")).to_contain_text("“Tessel Freight Ltd” [V-000] is the same as “Müller Bau GmbH”")


def test_a_removal_is_shown_counted_and_withdrawn_as_one_action(open_page, download_decisions):
    tab = open_page(render_questions([], id=None))
    find_button(find_card(tab, "tessel"), "Remove Tessel Freight Ltd").press("Space")
    expect(tab.locator("#found article").last.locator(".member label")).to_have_text(["Tessel Freight Ltd ×2"])
    file = download_decisions(tab)
    assert len(read_csv(file)) == 3
    previous = matcher.dedupe(build_frame(), "name", decisions=file)
    assert list_clusters(file, id=None) == [[0, 1], [2, 3, 4], [5, 6]]

    tab = open_page(render_questions([], id=None, decisions=file, previous=previous))
    expect(tab.locator("#decisions-count")).to_have_text("1 decision")
    expect(tab.locator("#decisions li")).to_contain_text("Removed “Tessel Freight Ltd” from")
    find_button(tab, "Withdraw").click()
    file = download_decisions(tab)
    assert read_csv(file)["decision"].tolist() == ["withdrawn"] * 3
    assert list_clusters(file, id=None, previous=previous) == [[0, 1, 2, 3, 4], [5, 6]]


def test_a_row_is_removed_and_the_rest_confirmed(open_page, download_decisions):
    tab = open_page(render_questions([]))
    card = find_card(tab, "tessel")
    find_button(card, "Remove row V-001").click()
    find_button(card, "Confirm").click()
    expect(card).to_contain_text("confirmed")
    file = download_decisions(tab)
    assert read_csv(file)["decision"].tolist() == ["no", "yes", "yes", "yes"]
    assert list_clusters(file) == [[0, 2, 3, 4], [5, 6]]


def test_a_confirmed_cluster_is_split(open_page, download_decisions):
    tab = open_page(render_questions([]))
    card = find_card(tab, "tessel")
    find_button(card, "Confirm").click()
    for row in (2, 4):
        card.get_by_role("checkbox", name=NAMES[row], exact=True).click()
    find_button(card, "Split off selected").click()
    assert list_clusters(download_decisions(tab)) == [[0, 1, 3], [2, 4], [5, 6]]


def test_clusters_are_merged_and_one_file_has_every_round(open_page, download_decisions):
    aliases = pd.DataFrame({"alias": ["quillon forge inc", "Absent Ltd"], "name": ["Absent Ltd", NAMES[BRAMBLE]]})
    tab = open_page(render_questions([], decisions=aliases))
    find_button(find_card(tab, "muller"), "Merge with…").click()
    find_button(find_card(tab, "orvane"), "Merge here").click()
    file = download_decisions(tab)
    assert list_clusters(file) == [[0, 1, 2, 3, 4], [5, 6, ORVANE], [QUILLON, BRAMBLE]]

    tab = open_page(render_questions([], decisions=file))
    expect(tab.locator("#undo")).to_be_disabled()
    find_button(tab.locator("#decisions li", has_text="quillon"), "Withdraw").click()
    assert list_clusters(download_decisions(tab)) == [[0, 1, 2, 3, 4], [5, 6, ORVANE]]


def test_typing_after_merge_with_searches_and_undo_says_what_it_undid(open_page):
    tab = open_page(render_questions(INDEPENDENT))
    send_keys(tab, "n")
    find_button(tab.locator("#largest article").last, "Merge with…").click()
    tab.keyboard.type("orvane dairy")
    find_button(tab, "Merge here").click()
    tab.keyboard.type("quillon")
    expect(tab.locator("#found h3")).to_have_text([NAMES[QUILLON]])
    send_keys(tab, "Escape", "u")
    expect(tab.locator("#notice")).to_contain_text("Undone: Merged “Müller Bau GmbH” with “Orvane Dairy AB”.")
    assert get_answers(tab) == ["different", "", ""]


@pytest.mark.parametrize("answers", [["no", "yes"], ["yes"], []])
def test_an_edited_file_overrules_the_stored_actions(open_page, download_decisions, answers):
    tab = open_page(render_questions(INDEPENDENT))
    send_keys(tab, "y", "y")
    edited = read_csv(download_decisions(tab)).head(len(answers)).assign(decision=answers)
    send_keys(tab, "n")  # No run has been given this one, so the browser keeps it.
    tab = open_page(render_questions(INDEPENDENT, decisions=edited))
    saved = read_csv(download_decisions(tab))
    assert saved["decision"].tolist() == [*answers, "no"]
    assert saved["left_id"].tolist() == [*edited["left_id"], "V-009"]


def test_decisions_and_undo_persist_across_tabs_and_reruns(open_page):
    html = render_questions(INDEPENDENT)
    tab = open_page(html)
    send_keys(tab, "y")
    tab.reload()
    expect(tab.locator("#progress")).to_have_text("1 of 3 decided")
    other = open_page(html)
    expect(other.locator("#progress")).to_have_text("1 of 3 decided")
    send_keys(other, "n")
    expect(tab.locator("#progress")).to_have_text("2 of 3 decided")
    assert "Tessel" not in tab.evaluate("JSON.stringify(localStorage)")
    tab.close()
    other.close()

    assert get_answers(open_page(render_questions(INDEPENDENT, title="customers.csv"))) == ["", "", ""]
    tab = open_page(render_questions(INDEPENDENT[::-1]))
    assert get_answers(tab) == ["", "different", "same"]
    tab.locator("#undo").click()
    assert get_answers(tab) == ["", "", "same"]
    expect(tab.locator("#pair")).to_contain_text("Question 2")


def test_without_storage_the_page_warns_and_still_saves(open_page, download_decisions):
    tab = open_page(render_questions(INDEPENDENT), "Storage.prototype.setItem = () => { throw new Error('full') }")
    send_keys(tab, "y")
    expect(tab.locator("#storage-status")).to_contain_text("cannot remember")
    assert len(read_csv(download_decisions(tab))) == 1


def test_questions_about_new_rows_are_marked(open_page):
    previous = matcher.dedupe(build_frame().drop(ORVANE), "name", id="id")
    tab = open_page(render_questions(INDEPENDENT, previous=previous))
    expect(tab.locator("#pair")).to_contain_text("new row")
    expect(tab.locator("#queue .is-new")).to_have_count(1)


def test_sources_qualify_ids_and_a_distinct_source_cannot_be_merged(open_page, download_decisions):
    tables = {"erp": build_frame(NAMES[ORVANE:BRAMBLE]), "register": build_frame(NAMES[BRAMBLE:])}
    options = {"id": "id", "distinct": "register"}
    tab = open_page(render_questions([(0, 2), (0, 3)], tables, **options))
    expect(tab.locator("#pair")).to_contain_text("source register")
    send_keys(tab, "y", "y")
    expect(tab.locator("#conflict")).to_contain_text("distinct source")
    send_keys(tab, "Escape")
    file = download_decisions(tab)

    tab = open_page(render_questions([], tables, decisions=file, **options))
    result = matcher.dedupe(tables, "name", decisions=download_decisions(tab), **options)
    assert result["cluster_size"].tolist() == [2, 1, 2, 1]


def test_a_bar_opens_its_group_and_companies_move_out_and_in(open_page, download_decisions):
    frame = build_frame().assign(paid=["10.50"] * 5 + ["100", "-25", "1,000.25", "3", "2", "1"])
    options = {"amount": "paid", "parents": pd.DataFrame({"name": [NAMES[0], NAMES[5]], "parent": "Norvendal"})}
    tables = {"erp": frame[:6], "cards": frame[6:]}
    tab = open_page(render_questions([], tables, **options))
    expect(tab.locator("#grand-total")).to_have_text("1,133.75")
    assert tab.locator(".supplier .score").all_text_contents() == ["1,000.25", "127.50", "3.00", "2.00", "1.00"]
    expect(tab.locator(".share").first).to_have_text("88.2%")
    first, second = (bar.bounding_box()["width"] for bar in tab.locator(".supplier .above").all()[:2])
    assert second / first == pytest.approx(0.1275, abs=0.005)
    expect(tab.locator("#largest h3").first).to_have_text(NAMES[ORVANE])

    tab.locator(".supplier", has_text="Norvendal").click()
    expect(tab.locator(".breakdown .value")).to_have_text(["erp 152.50", "cards -25.00"])
    find_button(tab.locator(".opened"), "Move out of group").first.click()
    find_button(tab, "Add a company…").click()
    find_button(find_card(tab, "quillon"), "Add to group").click()
    expect(tab.locator(".opened h3")).to_have_text([NAMES[0], NAMES[QUILLON]])
    expected = ["1,000.25", "75.00", "55.50", "2.00", "1.00"]
    assert tab.locator(".supplier .score").all_text_contents() == expected
    tab = open_page(render_questions([], tables, decisions=download_decisions(tab), **options))
    assert tab.locator(".supplier .score").all_text_contents() == expected


@pytest.mark.parametrize("job", ["dedupe", "link"])
def test_a_group_question_is_answered_without_merging(open_page, download_decisions, job):
    frame = build_frame()
    if job == "dedupe":
        scored = matcher.Matches(frame, "name", id="id", groups=True)
        right_row = QUILLON
    else:
        scored = matcher.Reference(frame[QUILLON:], "name", id="id").score(frame[:QUILLON], id="id", groups=True)
        right_row = 0
    rows = np.array([ORVANE]), np.array([right_row])
    pairs = ReviewPairs(None, rows, np.array([SCORE_SCALE // 3]), np.array([False]), ["shares a word"])
    scored.run.select_membership_pairs = lambda threshold: pairs
    tab = open_page(scored.report())
    del scored.run.select_membership_pairs
    find_button(tab, "Y Same group").click()

    decided = scored.with_decisions(download_decisions(tab))
    row = getattr(decided, job)().iloc[ORVANE]
    if job == "dedupe":
        assert (row["cluster_size"], row["group_id"]) == (1, decided.dedupe()["group_id"][QUILLON])
    else:
        assert (row["match_status"], row["group_ref_id"]) == ("group", "V-008")


def test_words_are_not_broken_on_a_phone(open_page):
    names = ["Interkontinentale Speditionsgesellschaft mbH", "Quillon Telecommunications Incorporated"]
    tab = open_page(render_questions([(0, 1)], build_frame(names)))
    tab.set_viewport_size({"width": 360, "height": 740})
    assert set(tab.locator("#pair mark").evaluate_all("words => words.map(word => word.getClientRects().length)")) == {
        1
    }
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert tab.locator("#queue bdi").evaluate_all("names => names.every(name => name.scrollWidth <= name.clientWidth)")


def test_a_link_candidate_is_picked_or_all_are_rejected(open_page, download_decisions):
    reference = build_frame(["Orvane Dairy AB", "Orvane Dairy AB", "Quillon Forge Inc", "Quillon Forge Inc", NAMES[0]])
    queries = pd.DataFrame({"name": ["Orvane Dairy AB", "Quillon Forge Inc", NAMES[0]]})
    tab = open_page(matcher.Reference(reference, "name", id="id").score(queries).report())
    expect(tab.locator("#trust")).to_contain_text("1 confident and 0 uncertain. 2 queries without a match")
    send_keys(tab, "y", "9", "1", "ArrowLeft")
    picked_id = tab.locator("#pair .candidate code").last.text_content()
    tab.locator("#pair .pick").last.click()
    tab.locator("#no").click()
    assert get_answers(tab) == ["candidate 2", "none"]
    find_button(find_card(tab, "v-004"), "None of these").click()

    result = matcher.link(queries, reference, "name", ref_id="id", decisions=download_decisions(tab))
    assert sorted(result["match_status"]) == ["match", "none", "none"]
    assert result["ref_id"].dropna().tolist() == [picked_id]


def test_link_shows_namesakes_and_taken_entries_and_searches_the_register(open_page, download_decisions):
    reference = build_frame([NAMES[ORVANE], NAMES[ORVANE], NAMES[0], NAMES[LODZ]]).assign(town=["Lund", "Umeå", "", ""])
    queries = pd.DataFrame({"name": [NAMES[ORVANE], NAMES[0], NAMES[2]]})
    links = matcher.Reference(reference, "name", id="id").score(queries, one_to_one=True)
    tab = open_page(links.report())
    assert sorted(tab.locator("#pair .candidate .value").all_text_contents()) == ["town Lund", "town Umeå"]
    tab.fill("#search", "tessel")
    expect(tab.locator("#found .warning")).to_contain_text("Went to another query")
    send_keys(tab, "Escape")

    tab.set_viewport_size({"width": 360, "height": 400})
    tab.locator("#pair .register-search").press_sequentially("lodz tkaniny")
    button = tab.locator(".found-entries .pick")
    button.evaluate("button => button.scrollIntoView({block: 'center'})")
    expect(tab.locator("#pair .names")).not_to_be_in_viewport()
    button.click()
    assert get_answers(tab) == ["other entry"]
    file = download_decisions(tab)
    assert links.with_decisions(file).link()["ref_id"][0] == "V-003"

    tab = open_page(links.with_decisions(file).report())
    find_button(tab, "Withdraw").click()
    tab = open_page(links.with_decisions(download_decisions(tab)).report())
    assert (get_answers(tab), tab.locator("#decisions li").count()) == ([""], 0)


def test_names_stay_text_on_the_page_and_in_the_saved_file(open_page, download_decisions):
    names = [
        "</script><script>document.title = 'ran'</script>",
        "<!--<script>",
        "<img src=x onerror=\"document.title = 'ran'\">",
        "$script ${run} &amp; \\u003c",
        "=1+1",
        "@SUM(A1)",
        'Two\nlines, "quoted"',
        "+1 555 0100",
        "株式会社 🙂",
    ]
    row_pairs = [(row, len(names) + row) for row in range(len(names))]
    tab = open_page(render_questions(row_pairs, build_frame([*names, *[""] * len(names)]), title=f"</title>{names[0]}"))
    send_keys(tab, *"n" * len(names))

    assert tab.title() == f"</title>{names[0]}"
    assert tab.locator("#queue bdi:first-of-type").all_text_contents() == names
    assert (tab.locator("img").count(), tab.locator("script").count()) == (0, 2)
    assert read_csv(download_decisions(tab))["left_name"].tolist() == [*names[:4], "'=1+1", "'@SUM(A1)", *names[6:]]


def test_the_csp_blocks_any_other_script_or_resource(browser):
    tab = browser.new_page(offline=True)
    tab.set_content(render_questions([]))
    tab.evaluate("""() => {
        window.violations = [];
        document.addEventListener("securitypolicyviolation", (event) => violations.push(event.effectiveDirective));
        document.body.append(Object.assign(document.createElement("script"), { text: "window.ran = true" }));
        new Image().src = "data:image/gif,";
        fetch("data:,").catch(() => {});
    }""")
    tab.wait_for_function("() => violations.length === 3")
    assert sorted(tab.evaluate("violations")) == ["connect-src", "img-src", "script-src-elem"]
    assert tab.evaluate("window.ran") is None
    tab.close()


@pytest.mark.parametrize("options", [[], ["--id", "id"]])
def test_the_command_applies_the_decisions_from_its_report(open_page, download_decisions, tmp_path, vendors, options):
    # Every name needs formula escaping, and every id has an accent.
    frame = pd.DataFrame({"id": "é" + vendors["vendor_id"], "name": "=" + vendors["name"]})
    frame.to_csv(tmp_path / "in.csv", index=False)

    def run_dedupe(*arguments):
        command = ["dedupe", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--report", tmp_path / "run.html"]
        assert run_command(list(map(str, [*command, "--threshold", "0.9", *options, *arguments]))) == 0
        result = read_csv(tmp_path / "out.csv")
        tab = open_page((tmp_path / "run.html").read_text(encoding="utf-8"))
        return dict(zip(result["name"], result["cluster_id"], strict=True)), tab

    before, tab = run_dedupe()
    # Reverse one match and one non-match.
    keys = {"now merged": "n", "now apart": "y"}
    for _ in get_answers(tab):
        send_keys(tab, keys.pop(tab.locator("#pair p.hint").text_content().split(" · ")[-1], "ArrowRight"))
        if not keys:
            break
    file = download_decisions(tab)
    after, tab = run_dedupe("--decisions", file)

    decided = read_csv(file)
    assert sorted(decided["decision"]) == ["no", "yes"]
    for pair in decided.itertuples():
        assert (before[pair.left_name] == before[pair.right_name]) == (pair.decision == "no")
        assert (after[pair.left_name] == after[pair.right_name]) == (pair.decision == "yes")
    assert not any(get_answers(tab))


@pytest.fixture
def start_app(tmp_path, monkeypatch):
    """Start a server with a new session in the same directory, and return its address."""
    uvicorn = pytest.importorskip("uvicorn")
    from matcher.cli.app.server import build_app
    from matcher.cli.app.session import Session
    from matcher.cli.http_server import format_url, open_socket

    monkeypatch.chdir(tmp_path)
    servers = []

    def start_server(*files):
        listener = open_socket("127.0.0.1", 0, None)
        app = build_app(Session(Path("state"), list(map(Path, files))), "test-token")
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        servers.append((server, threading.Thread(target=server.run, args=[[listener]])))
        servers[-1][1].start()
        return f"{format_url(listener)}test-token/"

    yield start_server
    for server, thread in servers:
        server.should_exit = True
        thread.join()


@pytest.fixture
def open_app(browser, start_app):
    """Start the app and open its page. A script error fails the test."""
    context = browser.new_context()
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))

    def open_tab(*files):
        tab = context.new_page()
        tab.goto(start_app(*files))
        wait_until_idle(tab)
        return tab

    yield open_tab
    context.close()
    assert errors == []


def wait_until_idle(tab):
    expect(tab.locator("body[aria-busy]")).to_have_count(0)


def start_run(tab):
    tab.click("#start")
    expect(tab.locator("#report")).to_be_visible()


def download_table(tab, label):
    with tab.expect_download() as download:
        find_button(tab, label).click()
    download.value.save_as(download.value.suggested_filename)
    return Path(download.value.suggested_filename)


def run_shown_command(tab):
    """Run the batch command of the open download dialog, and return its result file."""
    _, *arguments = shlex.split(tab.text_content("#command"))
    assert run_command(arguments) == 0
    return Path(arguments[arguments.index("-o") + 1])


def test_the_app_from_upload_to_download_and_after_a_restart(open_app):
    frame = build_frame().assign(paid=10)
    frame[:6].to_csv("erp.csv", index=False)
    frame[6:].rename(columns={"name": "<b>Payee</b> '$(x)'", "paid": "cost"}).to_excel("cards.xlsx", index=False)
    tab = open_app()
    tab.set_input_files("#file-input", ["erp.csv", "cards.xlsx"])
    expect(tab.locator(".file").last).to_contain_text("<b>Payee</b>")
    wait_until_idle(tab)
    tab.get_by_label("Company name in cards.xlsx").select_option(index=1)
    tab.get_by_label("Amount in erp.csv").select_option("paid")
    tab.click("#start")
    expect(tab.locator("#setup-error")).to_have_text("Choose a column for “Amount” in cards.xlsx.")
    tab.get_by_label("Amount in cards.xlsx").select_option("cost")
    start_run(tab)

    find_button(find_card(tab, "muller"), "Merge with…").click()
    find_button(find_card(tab, "orvane"), "Merge here").click()
    send_keys(tab, "Escape")
    tab.locator("#threshold").fill("0.9")
    wait_until_idle(tab)
    expect(tab.locator("#totals dd").nth(1)).to_have_text("5")
    expect(tab.locator(".supplier .score").nth(1)).to_have_text("30")

    tab = open_app()
    start_run(tab)
    expect(tab.locator("#decisions li")).to_contain_text("Merged")
    expect(tab.locator(".threshold")).to_have_text("threshold 0.9")
    tab.click("#save")
    assert pd.read_excel(download_table(tab, "Totals as Excel"), engine="openpyxl")["total"].tolist() == [
        50,
        30,
        10,
        10,
        10,
    ]
    assert len(read_csv(download_table(tab, "Golden list as CSV"))) == 5
    assert download_table(tab, "Result as CSV").read_bytes() == run_shown_command(tab).read_bytes()


@pytest.mark.browser
@pytest.mark.skipif(not FIREFOX, reason="no firefox on PATH")
def test_the_app_from_upload_to_download_in_firefox(start_app, tmp_path):
    # Playwright needs its own build of Firefox, and Marionette drives any.
    marionette = pytest.importorskip("marionette_driver.marionette")
    from marionette_driver import Wait

    build_frame().to_csv("list.csv", index=False)
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    firefox = marionette.Marionette(bin=FIREFOX, port=0, headless=True, prefs=preferences, gecko_log=str(tmp_path))
    try:
        firefox.start_session({"strictFileInteractability": False})
        firefox.timeout.implicit = TIMEOUT_MILLISECONDS / 1000
        firefox.navigate(start_app())

        def find_element(selector):
            return firefox.find_element("css selector", f"body:not([aria-busy]) {selector}")

        find_element("#file-input").send_keys(str(tmp_path / "list.csv"))
        find_element("#start").click()
        find_element("#largest [aria-label='Remove Tessel Freight Ltd']").click()
        find_element("#save").click()
        find_element("[aria-label='Result as CSV']").click()
        file = tmp_path / "result.csv"
        Wait(firefox, TIMEOUT_MILLISECONDS / 1000).until(lambda _: file.exists() and file.stat().st_size)
    finally:
        firefox.cleanup()
    assert read_csv(file)["cluster_size"].tolist() == list("22333221111")


def test_the_app_links_to_a_register(open_app):
    pd.DataFrame({"vendor": [NAMES[ORVANE], NAMES[2]]}).to_csv("vendors.csv", index=False)
    build_frame([NAMES[ORVANE], NAMES[ORVANE], NAMES[0]]).to_csv("register.csv", index=False)
    tab = open_app("vendors.csv", "register.csv")
    tab.get_by_label("Link to a register").select_option("register.csv")
    wait_until_idle(tab)
    tab.get_by_label("ID in register.csv").select_option("id")
    start_run(tab)
    picked_id = tab.locator("#pair .candidate code").last.text_content()
    send_keys(tab, "n", "u", "2")
    wait_until_idle(tab)
    expect(tab.locator("#totals dd").nth(1)).to_have_text("2")
    tab.click("#save")
    file = download_table(tab, "Result as CSV")
    assert read_csv(file)["ref_id"].tolist() == [picked_id, "V-002"]
    assert file.read_bytes() == run_shown_command(tab).read_bytes()


def to_partition(labels):
    return {frozenset(rows.tolist()) for rows in pd.Series(labels).groupby(list(labels)).indices.values()}


def get_partition(tab):
    return to_partition(tab.evaluate("[...view.partition.clusterOfRow]"))


def test_a_withdrawal_marks_the_clusters_whose_other_corrections_relied_on_it(open_page):
    tab = open_page(render_questions([]))
    withdraw_first = "view.log.withdrawLines(view.log.listDecisions().at(-1)), drawReport()"
    list_marked_rows = "[...view.partition.unsettledClusters].flatMap(view.getRows).sort()"
    tab.evaluate("view.splitRows([2]), view.splitRows([3])")
    assert tab.evaluate(list_marked_rows) == []
    # No line is left between rows 2 and 3, so only their scores can say whether they are one cluster.
    tab.evaluate(withdraw_first)
    assert tab.evaluate(list_marked_rows) == [0, 1, 2, 3, 4]
    tab.evaluate(withdraw_first)
    assert tab.evaluate(list_marked_rows) == []


def apply_random_correction(tab, names, history, generator, has_ids):
    """Make one correction to a cluster of several rows, and append the partition that it must give to `history`."""
    partition = history[-1]
    clusters = sorted(map(sorted, partition))
    rows = generator.choice([rows for rows in clusters if len(rows) > 1] or clusters)
    spellings = sorted({names[row] for row in rows})
    kind = generator.choice(["split", "split", "split", "merge", "merge", "confirm", "row", "undo"])
    if kind == "undo" and len(history) > 1:
        tab.click("#undo")
        tab.evaluate("view.log.lastRequest")  # Only the engine can reverse an action that it has applied.
        history.pop()
        return
    if kind == "row" and has_ids and len(spellings) < len(rows):
        selected = [generator.choice([row for row in rows if [names[other] for other in rows].count(names[row]) > 1])]
        assert tab.evaluate("rows => view.splitRows(rows, true)", selected)
        parts = [selected, set(rows) - set(selected)]
    elif kind == "split" and len(spellings) > 1:
        selected_names = generator.sample(spellings, generator.randint(1, min(3, len(spellings) - 1)))
        selected = [row for row in rows if names[row] in selected_names]
        assert tab.evaluate("rows => view.splitRows(rows)", selected)
        parts = [selected, set(rows) - set(selected)]
    elif kind == "confirm" and len(spellings) > 1:
        assert tab.evaluate("row => view.confirmCluster(view.getCluster(row))", rows[0])
        parts = [rows]
    elif len(clusters) > 1:
        first, second = generator.sample(clusters, 2)
        assert tab.evaluate("rows => view.mergeClusters(...rows.map(view.getCluster))", [first[0], second[0]])
        rows = first + second
        parts = [rows]
    else:
        return
    history.append({cluster for cluster in partition if cluster.isdisjoint(rows)} | set(map(frozenset, parts)))


@pytest.mark.parametrize(("seed", "has_ids"), [(0, True), (1, False)])
def test_random_corrections_agree_in_the_page_the_app_and_a_batch(
    open_page, open_app, download_decisions, vendors, seed, has_ids
):
    generator = random.Random(seed)
    result = matcher.dedupe(vendors, "name")
    names = (
        result["name"][result["cluster_id"].isin(result["cluster_id"].value_counts().index[:3])].str.strip().tolist()
    )
    names += generator.choices(names, k=6)
    frame = build_frame(names)
    options = {"id": "id"} if has_ids else {}
    initial = to_partition(matcher.dedupe(frame, "name", **options)["cluster_id"])

    history, decisions = [initial], None
    for _ in range(2):
        tab = open_page(matcher.Matches(frame, "name", decisions=decisions, **options).report())
        history = history[-1:]
        for _ in range(RANDOM_ACTION_COUNT):
            apply_random_correction(tab, names, history, generator, has_ids)
            assert get_partition(tab) == history[-1]
        decisions = download_decisions(tab)
        assert to_partition(matcher.dedupe(frame, "name", decisions=decisions, **options)["cluster_id"]) == history[-1]

    frame.to_csv("list.csv", index=False)
    tab = open_app("list.csv")
    tab.get_by_label("ID in list.csv").select_option(options.get("id", ""))
    start_run(tab)
    history = [initial]
    for _ in range(RANDOM_ACTION_COUNT):
        apply_random_correction(tab, names, history, generator, has_ids)
        if generator.random() < 0.7:  # Otherwise the next action may start before this one is saved.
            tab.evaluate("view.log.lastRequest")
        assert get_partition(tab) == history[-1]
    # Only the engine knows how a no or a withdrawal regroups a cluster.
    tab.evaluate("view.log.lastRequest")
    for button in ["#decisions button", "#no", "#yes", "#decisions button"]:
        tab.locator(button).first.dispatch_event("click")
        tab.evaluate("document.getElementById('conflict').close(), view.log.lastRequest")
    expect(tab.locator("#notice.failed")).to_have_count(0)
    tab.click("#save")
    file = run_shown_command(tab)
    assert to_partition(read_csv(file)["cluster_id"]) == get_partition(tab)
    assert download_table(tab, "Result as CSV").read_bytes() == file.read_bytes()
