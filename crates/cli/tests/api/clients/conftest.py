"""The daemon that `served.rs` has started."""

import os
import time
from pathlib import Path

import httpx
import pytest

URL = os.environ["E2B_API_URL"]
CONFIG = Path(os.environ["REWARM_DATA_DIR"]) / "config.toml"
APP = {"target": {"image": "app"}}


class Caller(httpx.Client):
    def __init__(self, token):
        super().__init__(base_url=URL, headers={"Authorization": f"Bearer {token}"}, timeout=300)
        self.token = token

    def ok(self, method, path, body=None, **options):
        answer = self.request(method, path, json=body, **options)
        assert answer.is_success, answer.text
        return answer.json()

    def ids(self, path):
        return [item["id"] for item in self.ok("GET", path)["items"]]

    def member(self, name):
        issued = self.ok("POST", "/v1/tokens", {"user": name})
        member = Caller(issued["token"])
        member.id = issued["id"]
        return member

    def start_session(self, text="Hello", **fields):
        first = {"subject": {"image": "app"}, "text": text, "model": "anthropic/scripted"}
        return self.ok("POST", "/v1/sessions", first | fields)["id"]

    def settle(self, session):
        eventually(lambda: self.ok("GET", f"/v1/sessions/{session}")["state"] != "working")


def eventually(holds, seconds=180):
    """The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def refusal(answer):
    assert set(answer.json()) == {"code", "message"}
    return answer.status_code, answer.json()["code"]


@pytest.fixture(scope="session")
def admin():
    return Caller(os.environ["E2B_API_KEY"])


@pytest.fixture
def configure():
    def write(text):
        CONFIG.with_suffix(".new").write_text(text)
        CONFIG.with_suffix(".new").replace(CONFIG)

    yield write
    write("")
