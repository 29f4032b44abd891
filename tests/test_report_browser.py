"""The report as a person uses it, in headless Chromium."""

import codecs
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import matcher
from matcher.report import render, row_data
from matcher.resolution.run import ReviewPairs
from matcher.scoring.scale import SCORE_SCALE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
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


@pytest.fixture(params=["mouse", "keyboard"])
def activate(request):
    return lambda control: control.click() if request.param == "mouse" else control.press("Space")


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


def read_csv(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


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
    for _ in range(2):
        tab.click("#found-items > .more")
    expect(tab.locator("#found h3")).to_have_count(120)


def test_keys_decide_skip_and_undo_and_only_answers_are_saved(open_page, download_decisions):
    tab = open_page(render_questions(INDEPENDENT))
    send_keys(tab, "n", "ArrowLeft", "Y", "y", "u", "Control+y", "ArrowRight", "n")
    file = download_decisions(tab)
    assert file.read_bytes().startswith(codecs.BOM_UTF8)
    assert read_csv(file).to_numpy().tolist() == [
        ["yes", "0.55", "no", "differs", NAMES[0], NAMES[ORVANE], "V-000", "V-007"],
        ["no", "0.55", "no", "differs", NAMES[BRAMBLE], NAMES[LODZ], "V-009", "V-010"],
    ]
    expect(tab.locator("#storage-status")).to_contain_text("Download requested")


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


def test_implied_questions_are_skipped_and_a_contradiction_is_shown(open_page, activate, download_decisions):
    tab = open_page(render_questions([*TRIANGLE, (0, LODZ)]))
    for _ in range(2):
        activate(tab.locator("#yes"))
    assert get_answers(tab) == ["same", "same", "same (implied)", ""]
    expect(tab.locator("#pair")).to_contain_text("Question 4")

    activate(tab.locator("#previous"))
    activate(tab.locator("#no"))
    assert tab.locator("#conflict li bdi").all_text_contents() == [
        "Orvane Dairy AB [V-007] is the same as Quillon Forge Inc [V-008]",
        "Quillon Forge Inc [V-008] is the same as Bramble & Finch LLP [V-009]",
    ]
    activate(find_button(tab.locator("#conflict"), "Withdraw").last)
    activate(tab.locator("#no"))
    assert get_answers(tab) == ["same", "different (implied)", "different", ""]
    assert list_clusters(download_decisions(tab)) == [[0, 1, 2, 3, 4], [5, 6], [ORVANE, QUILLON]]


def test_a_question_shows_whole_clusters_and_conflicts_pass_through_them(open_page):
    tab = open_page(render_questions([(0, 5), (2, 6)]))
    assert tab.locator("#context .row-id code").count() == 7
    send_keys(tab, "y")
    assert get_answers(tab) == ["same", "same (implied)"]
    send_keys(tab, "ArrowLeft", "n")
    expect(tab.locator("#conflict")).to_contain_text("Tessel Freight Ltd [V-000] is the same as Müller Bau GmbH")


@pytest.mark.parametrize("id_column", ["id", None])
def test_a_spelling_is_removed(open_page, activate, download_decisions, id_column):
    tab = open_page(render_questions([], id=id_column))
    card = find_card(tab, "tessel")
    activate(find_button(card, "Remove Tessel Freight Ltd"))
    expect(card.locator(".removed")).to_contain_text("Tessel Freight Ltd ×2")
    assert list_clusters(download_decisions(tab), id=id_column) == [[0, 1], [2, 3, 4], [5, 6]]


def test_a_row_is_removed_and_the_rest_confirmed(open_page, activate, download_decisions):
    tab = open_page(render_questions([]))
    card = find_card(tab, "tessel")
    activate(find_button(card, "Remove row V-001"))
    activate(find_button(card, "Confirm"))
    expect(card).to_contain_text("confirmed")
    file = download_decisions(tab)
    assert read_csv(file)["decision"].tolist() == ["no", "yes", "yes", "yes"]
    assert list_clusters(file) == [[0, 2, 3, 4], [5, 6]]


def test_a_confirmed_cluster_is_split(open_page, activate, download_decisions):
    tab = open_page(render_questions([]))
    card = find_card(tab, "tessel")
    activate(find_button(card, "Confirm"))
    for row in (2, 4):
        activate(card.get_by_role("checkbox", name=NAMES[row], exact=True))
    activate(find_button(card, "Split off selected"))
    assert list_clusters(download_decisions(tab)) == [[0, 1, 3], [2, 4], [5, 6]]


def test_clusters_are_merged_and_one_file_has_every_round(open_page, activate, download_decisions):
    aliases = pd.DataFrame({"alias": ["quillon forge inc", "Absent Ltd"], "name": ["Absent Ltd", NAMES[BRAMBLE]]})
    tab = open_page(render_questions([], decisions=aliases))
    activate(find_button(find_card(tab, "muller"), "Merge with…"))
    activate(find_button(find_card(tab, "orvane"), "Merge here"))
    file = download_decisions(tab)
    assert list_clusters(file) == [[0, 1, 2, 3, 4], [5, 6, ORVANE], [QUILLON, BRAMBLE]]

    tab = open_page(render_questions([], decisions=file))
    expect(tab.locator("#undo")).to_be_disabled()
    tab.click("#decisions summary")
    activate(find_button(tab.locator("#decisions li", has_text="quillon"), "Withdraw"))
    assert list_clusters(download_decisions(tab)) == [[0, 1, 2, 3, 4], [5, 6, ORVANE]]


def test_decisions_and_undo_persist_across_tabs_and_reruns(open_page, activate):
    html = render_questions(INDEPENDENT)
    tab = open_page(html)
    send_keys(tab, "y")
    tab.reload()
    other = open_page(html)
    send_keys(other, "n")
    expect(tab.locator("#progress")).to_have_text("2 of 3 decided")
    assert "Tessel" not in tab.evaluate("JSON.stringify(localStorage)")
    tab.close()
    other.close()

    assert get_answers(open_page(render_questions(INDEPENDENT, title="customers.csv"))) == ["", "", ""]
    tab = open_page(render_questions(INDEPENDENT[::-1]))
    assert get_answers(tab) == ["", "different", "same"]
    activate(tab.locator("#undo"))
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


def test_suppliers_and_clusters_are_ranked_by_amount(open_page):
    frame = build_frame().assign(paid=["10.50"] * 5 + ["100", "-25", "1,000.25", "3", "2", "1"])
    tab = open_page(render_questions([], frame, amount="paid"))
    assert tab.locator("#supplier-bars .score").all_text_contents()[:3] == ["1,000.25", "75.00", "52.50"]
    first, second = (bar.bounding_box()["width"] for bar in tab.locator("#supplier-bars .above").all()[:2])
    assert second / first == pytest.approx(0.075, abs=0.005)
    expect(tab.locator("#largest h3").first).to_have_text(NAMES[ORVANE])


def test_words_are_not_broken_on_a_phone(open_page):
    names = ["Interkontinentale Speditionsgesellschaft mbH", "Quillon Telecommunications Incorporated"]
    tab = open_page(render_questions([(0, 1)], build_frame(names)))
    tab.set_viewport_size({"width": 360, "height": 740})
    assert set(tab.locator("#pair mark").evaluate_all("words => words.map(word => word.getClientRects().length)")) == {
        1
    }
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_a_link_candidate_is_picked_or_all_are_rejected(open_page, activate, download_decisions):
    reference = build_frame(["Orvane Dairy AB", "Orvane Dairy AB", "Quillon Forge Inc", "Quillon Forge Inc", NAMES[0]])
    queries = pd.DataFrame({"name": ["Orvane Dairy AB", "Quillon Forge Inc", NAMES[0]]})
    tab = open_page(matcher.Reference(reference, "name", id="id").score(queries).report())
    expect(tab.locator("#trust")).to_contain_text("1 confident and 0 uncertain. 2 queries without a match")
    send_keys(tab, "y", "9", "1", "ArrowLeft")
    picked_id = tab.locator("#pair .candidate code").last.text_content()
    activate(tab.locator("#pair .pick").last)
    activate(tab.locator("#no"))
    assert get_answers(tab) == ["candidate 2", "none"]
    activate(find_button(find_card(tab, "v-004"), "None of these"))

    result = matcher.link(queries, reference, "name", ref_id="id", decisions=download_decisions(tab))
    assert sorted(result["match_status"]) == ["match", "none", "none"]
    assert result["ref_id"].dropna().tolist() == [picked_id]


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
        command = [sys.executable, "-m", "matcher", "dedupe", "in.csv", "-o", "out.csv", "--report", "run.html"]
        subprocess.run([*command, *options, *arguments], check=True, cwd=tmp_path)
        result = read_csv(tmp_path / "out.csv")
        tab = open_page((tmp_path / "run.html").read_text(encoding="utf-8"))
        return dict(zip(result["name"], result["cluster_id"], strict=True)), tab

    before, tab = run_dedupe()
    # Reverse one match and one non-match.
    keys = {"merged in this run": "n", "kept apart in this run": "y"}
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
