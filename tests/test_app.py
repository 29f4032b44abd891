"""The app's server, without a browser."""

import io
import shlex
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

pytest.importorskip("starlette")
from starlette.testclient import TestClient

from matcher.cli import run_command
from matcher.cli.app import choices, server, session

TOKEN = "test-token"
VENDORS = b"name,paid\nTessel Freight Ltd,1\nTESSEL FREIGHT LIMITED,2\nOrvane Dairy AB,4\n=Quillon Forge,8\n"
HEADER = ["decision", "match_score", "left_name", "right_name"]
MERGE = ["yes", "unscored", "Orvane Dairy AB", "=Quillon Forge"]
DECISIONS_FILE = Path("state/vendors-decisions.csv")


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return TestClient(server.build_app(session.Session(Path("state"), []), TOKEN), f"http://127.0.0.1/{TOKEN}/")


def upload_file(client, name="vendors.csv", content=VENDORS):
    return client.put("files", params={"name": name}, content=content)


def start_job(client, file_name="vendors.csv", options=None, **columns):
    columns = [{"role": role, "byFile": {file_name: column}} for role, column in ({"name": "name"} | columns).items()]
    return client.post("run", json={"columns": columns, "options": options or {}})


def edit_decisions(client, *rows, deleted_rows=(), revision=None):
    revision = revision or client.get("result").json()["app"]["revision"]
    return client.post(
        "decisions", json={"revision": revision, "deletedRows": deleted_rows, "header": HEADER, "rows": rows}
    )


def test_a_request_needs_the_token_and_a_loopback_host_and_origin(client):
    assert "frame-ancestors 'none'" in client.get("").headers["content-security-policy"]
    assert client.get("http://127.0.0.1/setup").status_code == 401
    assert client.get("http://127.0.0.1/other-token/setup").status_code == 401
    assert client.get("setup", headers={"host": "example.test"}).status_code == 403
    assert client.post("setup", json={}, headers={"origin": "http://example.test"}).status_code == 403


@pytest.mark.parametrize("name", ["../outside.csv", "..\\outside.csv", "/outside.csv", "-o.csv", "a\0b.csv"])
def test_an_upload_stays_in_its_directory(client, tmp_path, name):
    upload_file(client, name).raise_for_status()
    (file,) = tmp_path.rglob("*.csv")
    assert file.parent == tmp_path / "state/uploads"
    start_job(client, file.name).raise_for_status()
    client.delete("files", params={"name": file.name})
    assert not file.exists()


def test_the_page_cannot_name_a_path(client):
    Path("other.csv").write_bytes(VENDORS)
    upload_file(client)
    assert start_job(client, options={"previous": "other.csv"}).status_code == 400
    assert start_job(client, decisions="other.csv").status_code == 400
    assert client.post("run", json={"register": "other.csv"}).status_code == 400
    assert "no column '--rules=other.csv'" in start_job(client, id="--rules=other.csv").json()["error"]
    client.delete("files", params={"name": "../../other.csv"})
    assert Path("other.csv").exists()
    start_job(client)
    assert client.get("download/other.csv").status_code == 400


def test_uploads_and_rows_are_limited(client, monkeypatch):
    monkeypatch.setattr(server, "MAX_UPLOAD_BYTES", len(VENDORS))
    assert upload_file(client, content=VENDORS + b"x").status_code == 413
    assert upload_file(client, content=iter([VENDORS, b"x"])).status_code == 413
    assert list(Path("state/uploads").iterdir()) == []
    upload_file(client).raise_for_status()
    monkeypatch.setattr(session, "MAX_ROW_COUNT", 3)
    assert "at most 3 rows" in start_job(client).json()["error"]


@pytest.mark.parametrize("path", ["setup", "run", "threshold", "decisions"])
@pytest.mark.parametrize("body", [b"", b"[]", b'{"columns": [1]}', b'{"options": {"sheet": 1}}'])
def test_a_malformed_body_is_refused(client, path, body):
    assert client.post(path, content=body).status_code == 400


def test_errors_name_the_fields_of_the_form_and_not_flags_or_paths(client):
    upload_file(client, content=b"name,id\nOrvane Dairy AB,1\nQuillon Forge,1\n")
    assert start_job(client, id="id").json()["error"].startswith("The “ID” column 'id' contains '1' 2 times")
    upload_file(client, "broken.xlsx", b"PK\x03\x04")
    error = client.get("setup").json()["files"][1]["error"]
    assert "broken.xlsx" in error
    assert "uploads" not in error


@pytest.mark.parametrize(("other_column", "status"), [("city", 200), ("company", 400)])
def test_a_heading_may_mean_another_column_in_another_file(client, other_column, status):
    upload_file(client, "a.csv", b"vendor,name\nOrvane Dairy AB,Ann Lind\n")
    upload_file(client, "b.csv", f"name,{other_column}\nORVANE DAIRY AB,Lund\n".encode())
    response = client.post("run", json={"columns": [{"role": "name", "byFile": {"a.csv": "vendor", "b.csv": "name"}}]})
    assert response.status_code == status
    if status == 200:
        assert client.get("result").json()["counts"]["clusterCount"] == 1
    else:
        assert "means another column in a.csv" in response.json()["error"]


def test_a_contradiction_or_a_stale_page_changes_nothing(client):
    upload_file(client)
    start_job(client)
    stale_revision = client.get("result").json()["app"]["revision"]
    assert edit_decisions(client, MERGE).json()["counts"]["clusterCount"] == 2
    saved = DECISIONS_FILE.read_bytes()
    assert b"'=Quillon Forge" in saved
    assert "contradict" in edit_decisions(client, ["no", *MERGE[1:]]).json()["error"]
    assert edit_decisions(client, deleted_rows=[0], revision=stale_revision).status_code == 409
    assert DECISIONS_FILE.read_bytes() == saved
    assert edit_decisions(client, deleted_rows=[0]).json()["counts"]["clusterCount"] == 3


def test_an_outside_edit_is_applied_and_its_lines_and_columns_are_kept(client):
    upload_file(client)
    start_job(client)
    DECISIONS_FILE.write_text(
        "decision;left_name;right_name;note\n?;Absent Ltd;Other Ltd;ask\nyes;tessel freight ltd;Orvane Dairy AB;\n"
    )
    assert client.get("result").json()["counts"]["clusterCount"] == 2
    assert edit_decisions(client, MERGE).json()["counts"]["clusterCount"] == 1
    saved = pd.read_csv(DECISIONS_FILE, keep_default_na=False)
    assert saved[["decision", "note"]].to_numpy().tolist() == [["?", "ask"], ["yes", ""], ["yes", ""]]


def test_the_shown_command_keeps_text_and_repeats_the_downloads(client):
    column = "-x '$(paid)'; `"
    upload_file(client, "$(a) 'b'.csv", VENDORS.replace(b"paid", column.encode()))
    start_job(client, "$(a) 'b'.csv", {"header": "yes", "groups": "yes"}, amount=column).raise_for_status()
    _, *arguments = shlex.split(edit_decisions(client, MERGE).json()["app"]["command"])
    assert run_command(arguments) == 0
    for name, flag in {"result": "-o", "golden": "--golden", "totals": "--totals"}.items():
        assert client.get(f"download/{name}.csv").content == Path(arguments[arguments.index(flag) + 1]).read_bytes()
    assert (
        pd.read_excel(io.BytesIO(client.get("download/result.xlsx").content), engine="openpyxl")["name"][3]
        == "=Quillon Forge"
    )


def test_a_windows_command_is_quoted_for_powershell(monkeypatch):
    monkeypatch.setattr(choices, "IS_WINDOWS", True)
    assert choices.format_command(["matcher", "--name", "a'b’ $c"]) == "matcher --name 'a''b’’ $c'"


@pytest.mark.slow
def test_the_command_serves_its_files_until_it_is_interrupted(tmp_path):
    (tmp_path / "vendors.csv").write_bytes(VENDORS)
    command = [sys.executable, "-m", "matcher", "app", "vendors.csv", "--no-browser"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            (url,) = (word for word in process.stdout.readline().split() if word.startswith("http://127.0.0.1:"))
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}setup") as response:
                assert b"Orvane Dairy AB" in response.read()
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
