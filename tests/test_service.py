"""The reconciliation service, as a process on loopback, with a plain client and with OpenRefine."""

import asyncio
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pandas as pd
import pytest
from helpers import SAMPLE_DIRECTORY, read_sample

import matcher
from matcher.cli import run_command

httpx = pytest.importorskip("httpx", reason="the client needs the test extra")
for package in ("starlette", "uvicorn"):
    pytest.importorskip(package, reason="the service needs the serve extra")

from matcher.cli.service.app import build_app  # noqa: E402
from matcher.cli.service.messages import Query, parse_query_batch  # noqa: E402
from matcher.cli.service.reconciler import Reconciler  # noqa: E402

VENDORS, REGISTER = (read_sample(f"{name}.csv") for name in ("vendors", "register"))
MARKUP_NAME = "<script>alert(1)</script> Orlino & Sons"
TOKEN = "correct-horse-battery"
TIMEOUT_SECONDS = 180


@contextmanager
def start_service(*arguments):
    command = [sys.executable, "-m", "matcher", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"http://127\.0\.0\.1:\d+", line)))
            with httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def reference():
    markup_row = pd.DataFrame({"company_id": ["X/1"], "name": [MARKUP_NAME]})
    return matcher.Reference(pd.concat([REGISTER, markup_row]).fillna(""), id="company_id", compare=["tax_id"])


@pytest.fixture(scope="module")
def client(reference, tmp_path_factory):
    directory = tmp_path_factory.mktemp("register")
    reference.save(directory)
    with start_service(directory) as client:
        yield client


def send_queries(client, queries, path="/", **options):
    return client.post(path, data={"queries": json.dumps(queries)}, **options)


def get_matched_ids(links):
    return links.ref_company_id.where(links.match_status == "match").fillna("").tolist()


def test_the_manifest_leads_to_working_services(client):
    manifest = client.get("/").json()
    assert manifest["versions"] == ["0.2"] and manifest["identifierSpace"] and manifest["schemaSpace"]
    entity, column, proposal = (
        service["service_url"] + service["service_path"]
        for service in (*manifest["suggest"].values(), manifest["extend"]["propose_properties"])
    )
    for prefix in ("norvend", "C0002", "Norvendal Limited"):
        assert client.get(entity, params={"prefix": prefix}).json()["result"][0]["id"] == "C0002"
    assert client.get(column, params={"prefix": "TAX"}).json() == {"result": [{"id": "tax_id", "name": "tax_id"}]}
    assert [entry["id"] for entry in client.get(proposal).json()["properties"]] == list(REGISTER.columns)
    assert "Manchester" in client.get(manifest["preview"]["url"].replace("{{id}}", "C0002")).text


def test_concurrent_batches_get_the_answers_of_link(client, reference):
    def send_batch(start):
        rows = VENDORS[start : start + 10].itertuples()
        queries = {
            row.vendor_id: {"query": row.name, "properties": [{"pid": "tax_id", "v": row.tax_id}]} for row in rows
        }
        return [answer["result"] for answer in send_queries(client, queries).json().values()]

    with ThreadPoolExecutor(8) as pool:
        results = [result for batch in pool.map(send_batch, range(0, len(VENDORS), 10)) for result in batch]
    expected = reference.link(VENDORS)
    assert ["".join(entry["id"] for entry in result if entry["match"]) for result in results] == get_matched_ids(
        expected
    )
    assert [result[0]["score"] for result in results if result] == pytest.approx(100 * expected.match_score.dropna())
    assert get_matched_ids(expected) != get_matched_ids(reference.link(VENDORS.assign(tax_id="")))


def test_empty_queries_get_empty_answers(client):
    assert send_queries(client, {}).json() == {}
    assert client.get("/", params={"queries": '{"\\ud800": {"query": ""}}'}).json() == {"\ud800": {"result": []}}


def test_data_extension_returns_the_other_columns(client):
    request = {"ids": ["C0002", "X/1", "absent"], "properties": [{"id": "city"}]}
    assert client.post("/", data={"extend": json.dumps(request)}).json() == {
        "meta": [{"id": "city", "name": "city"}],
        "rows": {"C0002": {"city": [{"str": "Manchester"}]}, "X/1": {"city": []}, "absent": {"city": []}},
    }


def test_a_name_stays_text_in_the_preview(client):
    response = client.get("/preview", params={"id": "X/1"})
    assert "<script" not in response.text and "&lt;script&gt;alert(1)&lt;/script&gt; Orlino &amp; Sons" in response.text
    assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        ({}, 400, "'queries' or 'extend'"),
        ({"queries": "{"}, 400, "not valid JSON"),
        ({"queries": "[" * 100_000}, 400, "not valid JSON"),
        ({"queries": "[]"}, 400, "JSON object"),
        ({"queries": '{"q": 1}'}, 400, "must be an object"),
        ({"queries": '{"q": {"query": []}}'}, 400, "string or a number"),
        ({"queries": '{"q": {"query": "a", "limit": "all"}}'}, 400, "'limit'"),
        ({"queries": '{"q": {"query": "a", "properties": [{"pid": "vat", "v": 1}]}}'}, 400, "no column 'vat'"),
        ({"extend": '{"ids": "C0002"}'}, 400, "'ids' must be a list"),
        ({"queries": json.dumps({key: {"query": "a"} for key in range(1001)})}, 413, "At most 1,000 queries"),
        ({"queries": "a" * 16_000_001}, 413, "16,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_json_error_and_the_service_goes_on(client, data, status, cause):
    response = client.post("/", data=data)
    assert response.status_code == status and cause in response.json()["error"]
    assert send_queries(client, {"q": {"query": "Norvendal Ltd"}}).json()["q"]["result"][0]["match"]


def test_a_long_cell_fails_only_its_own_query(client):
    long_value = {"query": "Norvendal Ltd", "properties": [{"pid": "tax_id", "v": "1" * 1001}]}
    answers = send_queries(
        client, {"a": {"query": "a" * 1001}, "b": {"query": "Norvendal Ltd"}, "c": long_value}
    ).json()
    assert answers["b"]["result"][0]["match"] and "error" not in answers["b"]
    for key in "ac":
        assert answers[key]["result"] == [] and "At most 1,000 characters" in answers[key]["error"]


def test_an_id_or_an_identifier_alone_matches(client):
    row = REGISTER[REGISTER.tax_id != ""].iloc[0]
    queries = {
        "id": {"query": row.company_id},
        "id property": {"properties": [{"pid": "company_id", "v": row.company_id}]},
        "identifier": {"query": "", "properties": [{"pid": "tax_id", "v": row.tax_id}]},
    }
    for answer in send_queries(client, queries).json().values():
        assert [(entry["id"], entry["match"]) for entry in answer["result"]] == [(row.company_id, True)]
    assert send_queries(client, {"q": {"properties": [{"pid": "city", "v": "Leeds"}]}}).json()["q"]["result"] == []


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost", "X-Forwarded-Proto": "https"}, "https://localhost/"),
        ({"X-Forwarded-Proto": "https, http", "X-Forwarded-Host": "names.example"}, "https://names.example/"),
        ({"Forwarded": 'for=192.0.2.1;proto=https;host="names.example:8443"'}, "https://names.example:8443/"),
        ({"Host": "localhost", "X-Forwarded-Proto": "javascript", "X-Forwarded-Host": "<b>"}, "http://localhost/"),
    ],
)
def test_the_manifest_has_the_address_before_a_proxy(client, headers, expected):
    assert client.get("/", headers=headers).json()["preview"]["url"].startswith(f"{expected}preview")


def test_a_cancelled_upload_raises_nothing(reference):
    messages = iter([{"type": "http.request", "body": b"queries=", "more_body": True}, {"type": "http.disconnect"}])
    sent = []

    async def receive():
        return next(messages)

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": [(b"host", b"localhost")]}
    asyncio.run(build_app(Reconciler(reference.fitted, 0.5), "register")(scope, receive, send))
    assert sent[0]["status"] == 400


def test_a_limit_above_the_default_is_honored():
    register = pd.DataFrame({"id": range(40), "name": "Norvendal Ltd"})
    reconciler = Reconciler(matcher.Reference(register, id="id").fitted, 0.5)
    batch = {limit: {"query": "Norvendal Ltd", "limit": limit} for limit in (1, 30, 10**30)}
    answers = reconciler.reconcile_queries(list(parse_query_batch(json.dumps(batch), ()).values()))
    assert [len(answer["result"]) for answer in answers] == [1, 30, 40]


def test_aliases_preferences_and_periods_apply_to_queries():
    register = pd.DataFrame(
        {
            "id": [*"123"],
            "name": "Norvendal Ltd",
            "status": ["old", "old", "active"],
            "from": "",
            "to": ["2015", "", ""],
        }
    ).assign(**{"from": ["", "2016", "2016"]})
    aliases = pd.DataFrame({"id": ["1"], "alias": ["Quillon Optics"]})
    reference = matcher.Reference(register, id="id", aliases=aliases, prefer="status=active", valid="paid=from:to")
    dates = ["2010-03-01T00:00:00Z", "2020-01-01", "1/2/2020"]
    queries = [Query("Norvendal Ltd", 1, {"paid": date}) for date in dates] + [Query("Quillon Optics", 1, {})]
    early, late, invalid, alias = Reconciler(reference.fitted, 0.5).reconcile_queries(queries)
    matches = [answer["result"][0] for answer in (early, late, alias)]
    assert [(entry["id"], entry["name"], entry["match"]) for entry in matches] == [
        (entity_id, "Norvendal Ltd", True) for entity_id in "131"
    ]
    assert matches[2]["description"].startswith("alias Quillon Optics") and "must be a date" in invalid["error"]


def test_an_unknown_path_or_id_gets_a_json_error(client):
    assert [client.get(path).json()["code"] for path in ("/index.json", "/preview?id=absent")] == [404, 404]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://127.0.0.1:3333"}, 200),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost.site.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_loopback_hosts_and_origins_are_answered(client, headers, status):
    response = client.get("/", headers=headers)
    assert response.status_code == status
    assert response.headers.get("access-control-allow-origin") == (headers.get("Origin") if status == 200 else None)


def test_there_is_no_jsonp_for_a_page_to_load(client):
    assert client.get("/", params={"callback": "steal"}).text.startswith("{")


def test_another_address_needs_a_token(capsys):
    assert run_command(["serve", str(SAMPLE_DIRECTORY / "register.csv"), "--host", "0.0.0.0"]) == 1
    assert "needs a --token" in capsys.readouterr().err


def test_a_token_is_required_once_it_is_set():
    with start_service(SAMPLE_DIRECTORY / "register.csv", "--token", TOKEN) as client:
        for path in ("/", "/wrong-token/", "/preview?id=row-2"):
            assert client.get(path).status_code == 401
        assert client.get("/", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        answer = send_queries(client, {"q": {"query": "Norvendal Limited"}}, f"/{TOKEN}").json()
        assert answer["q"]["result"][0]["id"] == "row-2"
        preview_url = client.get(f"/{TOKEN}/").json()["preview"]["url"]
        assert "Manchester" in client.get(preview_url.replace("{{id}}", "row-2")).text


def test_a_trained_model_gives_the_scores_of_link(tmp_path):
    model = matcher.train(VENDORS, truth="true_company")
    model.save(tmp_path / "model.json")
    with start_service(SAMPLE_DIRECTORY / "register.csv", "--model", tmp_path / "model.json") as client:
        answers = send_queries(client, {row.vendor_id: {"query": row.name} for row in VENDORS.itertuples()}).json()
    scores = [answer["result"][0]["score"] / 100 for answer in answers.values() if answer["result"]]
    assert scores == pytest.approx(matcher.link(VENDORS, REGISTER, model=model).match_score.dropna())
    assert scores != pytest.approx(matcher.link(VENDORS, REGISTER).match_score.dropna())


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


@pytest.fixture
def openrefine(tmp_path):
    if not shutil.which("openrefine"):
        pytest.skip("OpenRefine is not installed (Debian's package openrefine)")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def is_ready(client):
        # An open port does not imply that the servlet is initialized.
        with suppress(httpx.TransportError):
            return client.get("get-csrf-token").is_success

    command = ["openrefine", "-i", "127.0.0.1", "-p", str(port), "-d", str(tmp_path), "-x", "refine.headless=true"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            base_url = f"http://127.0.0.1:{port}/command/core/"
            with httpx.Client(base_url=base_url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
                wait_until(lambda: is_ready(client))
                client.params = {"csrf_token": client.get("get-csrf-token").json()["token"]}
                yield client
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_openrefine_reconciles_the_vendors_and_adds_a_column(client, reference, openrefine):
    upload = openrefine.post(
        "create-project-from-upload",
        files={"project-file": ("vendors.csv", (SAMPLE_DIRECTORY / "vendors.csv").read_bytes())},
        data={
            "project-name": "vendors",
            "format": "text/line-based/*sv",
            "options": '{"encoding": "UTF-8", "separator": ","}',
        },
    )
    openrefine.params = openrefine.params.set("project", upload.headers["location"].rpartition("=")[2])
    manifest = client.get("/").json()
    service = {"identifierSpace": manifest["identifierSpace"], "schemaSpace": manifest["schemaSpace"]}
    details = [{"column": "tax_id", "propertyName": "tax_id", "propertyID": "tax_id"}]
    config = {"mode": "standard-service", "service": f"{client.base_url}/", "type": manifest["defaultTypes"][0]}
    config |= service | {"autoMatch": True, "columnDetails": details, "limit": 0}
    extension = {"properties": [{"id": "company_id", "name": "company_id"}]}
    operations = [
        {"op": "core/recon", "columnName": "name", "config": config},
        {"op": "core/extend-reconciled-data", "baseColumnName": "name", "endpoint": config["service"]}
        | service
        | {"columnInsertIndex": 2, "extension": extension},
    ]
    engine = {"engineConfig": {"facets": [], "mode": "row-based"}}
    response = openrefine.post(
        "apply-operations", data={"operations": json.dumps([step | engine for step in operations])}
    )
    assert response.json()["code"] in ("ok", "pending")
    wait_until(lambda: not openrefine.get("get-processes").json()["processes"])
    exported = openrefine.post("export-rows/vendors.csv", data={"format": "csv"})
    result = pd.read_csv(io.BytesIO(exported.content), dtype=str, keep_default_na=False)
    assert result.company_id.tolist() == get_matched_ids(reference.link(VENDORS))
