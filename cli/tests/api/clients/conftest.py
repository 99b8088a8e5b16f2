"""The daemon that `served.rs` has started."""

import os
import sqlite3
import subprocess
import time
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

URL = os.environ["E2B_API_URL"]
CONFIG = Path(os.environ["REWARM_DATA_DIR"]) / "config.toml"
# It exists if the daemon is a fleet's member.
MEMBERSHIP = Path.home() / "membership.toml"
ROOT = Path(__file__).parents[4]
MODEL = "sessions.model = 'anthropic/scripted'\n"
CHROMIUM = {"executable_path": "/usr/bin/chromium", "args": ["--disable-gpu"]}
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
        """Of the latest webhooks, newest first, once all have been handled."""
        return eventually(
            lambda: all(found := [each["outcome"] for each in self.ok("GET", "/v1/deliveries?limit=1000")["items"]])
            and found
        )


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
    expect.set_options(timeout=180_000)
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    with playwright.chromium.launch(**CHROMIUM) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a page in a browser of its own. A script's error fails the test."""
    errors, contexts = [], []

    def open_page(token=None, path="", **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(180_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{URL}/#{path}")
        if token:
            page.get_by_label("token").fill(token)
            page.keyboard.press("Enter")
            page.get_by_role("navigation").wait_for()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
