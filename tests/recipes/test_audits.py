"""pip-audit and `uv audit`, against a loopback stand-in for the OSV service."""

import json

import pytest

from support.manual import blocks
from support.server import Server, send

ADVISORY = {
    "id": "PYSEC-0000-1",
    "modified": "2026-01-01T00:00:00Z",
    "summary": "Made up for the tests",
    "affected": [{"package": {"name": "torch", "ecosystem": "PyPI"}, "ranges": []}],
}


def findings(query):
    """As in real advisories, only a release with no label is listed."""
    is_affected = query["package"]["name"] == "torch" and "+" not in query["version"]
    return {"vulns": [ADVISORY]} if is_affected else {}


def answer(handler):
    body = ADVISORY
    if handler.command == "POST":
        asked = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        is_a_batch = "queries" in asked
        body = {"results": list(map(findings, asked["queries"]))} if is_a_batch else findings(asked)
    send(handler, 200, json.dumps(body).encode(), {"Content-Type": "application/json"})


@pytest.fixture
def service():
    server = Server(answer)
    yield server
    server.close()


@pytest.mark.parametrize("project", ["locked", "hooked"])
def test_pip_audit_and_its_sbom_see_torch(request, project, service):
    box = request.getfixturevalue(project)
    box.uv("sync")
    box.env["PIP_AUDIT_VULNERABILITY_SERVICE"] = "osv"
    box.env["PIP_AUDIT_OSV_URL"] = f"{service.url}/v1/query"
    audit, sbom = blocks("recipes.md#audit-torch-or-list-it-in-an-sbom")
    found = box.run("bash", "-ec", audit, status=1)
    assert found.stdout.split()[-3:] == ["torch", "2.14.1", ADVISORY["id"]], found.output

    box.run("bash", "-ec", sbom, status=1)
    listed = {
        one["name"]: one["version"] for one in json.loads(box.read("sbom.json"))["components"]
    }
    assert listed["torch"] == "2.14.1"
    assert "nvidia-cublas" in listed


def test_uv_audit_sees_torch_in_a_builds_lock(locked, service):
    (command,) = blocks("shared-lock.md#audits")
    command = f"{command.strip()} --service-url={service.url}"
    assert ADVISORY["id"] in locked.run("bash", "-ec", command, status=1).output
