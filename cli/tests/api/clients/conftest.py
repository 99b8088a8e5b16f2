"""The daemon that `served.rs` has started."""

import os
import sqlite3
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from browsers import PATIENCE_MS, Browsers, Visitor
from playwright.sync_api import expect, sync_playwright

URL = os.environ["E2B_API_URL"]
CONFIG = Path(os.environ["REWARM_DATA_DIR"]) / "config.toml"
# It exists if the daemon is a fleet's member.
MEMBERSHIP = Path.home() / "membership.toml"
ROOT = Path(__file__).parents[4]
MODEL = "sessions.model = 'anthropic/scripted'\n"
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
        return self.ok("GET", f"/v1/sessions/{session}")

    def prompts(self, session):
        events = self.ok("GET", f"/v1/sessions/{session}/events?limit=1000")["items"]
        return [event for event in events if event["type"] == "prompt"]

    def outcomes(self):
        """Of the latest webhooks that were accepted, newest first, once all have been handled."""

        def read():
            webhooks = self.ok("GET", "/v1/deliveries?limit=1000")["items"]
            found = [each["outcome"] for each in webhooks if each["state"] not in ["refused", "repeated"]]
            return all(found) and found

        return eventually(read)


def eventually(holds, seconds=180):
    """The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def refusal(answer):
    assert set(answer.json()) == {"code", "message"}
    return answer.status_code, answer.json()["code"]


@pytest.fixture(scope="session")
def admin():
    return Caller(os.environ["E2B_API_KEY"])


def on_postgres(program, *arguments):
    """Runs one of PostgreSQL's clients on a member's database, and returns its output."""
    return subprocess.check_output([program, MEMBERSHIP.read_text().split("'")[1], *arguments])


def own_sql(statement):
    """Runs a statement on the daemon's database, of either kind. Returns the first value that it selects."""
    if MEMBERSHIP.exists():
        return on_postgres("psql", "--no-align", "--tuples-only", "--command", statement).decode()
    with sqlite3.connect(CONFIG.parent / "state/rewarm.sqlite", timeout=60) as database:
        return next(database.execute(statement), [None])[0]


def write_config(text):
    CONFIG.with_suffix(".new").write_text((MEMBERSHIP.read_text() if MEMBERSHIP.exists() else "") + text)
    CONFIG.with_suffix(".new").replace(CONFIG)


@pytest.fixture
def configure():
    yield write_config
    write_config("# The defaults.")


@pytest.fixture(scope="session")
def playwright():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browsers(playwright):
    launched = Browsers(playwright)
    yield launched
    launched.close()


@pytest.fixture
def engine():
    """The browser that `visit` uses. `in_both_browsers` runs a test with each."""
    return "chromium"


@pytest.fixture
def site():
    """The address that `visit` opens. A file with a daemon of its own overrides it."""
    return URL


@pytest.fixture
def visit(browsers, engine, site, request):
    """Opens a page in a browser profile of its own. A script's error or a breach of the content policy fails the test."""
    visitor = Visitor(browsers, engine, site)
    failures_before = request.session.testsfailed
    yield visitor.open
    visitor.close(keep_as=request.node.name if request.session.testsfailed > failures_before else None)
    assert not visitor.errors, "\n".join(visitor.errors)
