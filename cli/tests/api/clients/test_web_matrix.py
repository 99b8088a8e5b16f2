"""Every page with something on it, in both browsers, light and dark, at three sizes."""

import json

import httpx
import pytest
from browsers import PHONE, faults_of, in_both_browsers, press, sign_in
from conftest import APP, CONFIG, MODEL, URL, eventually, write_config
from playwright.sync_api import expect

SIZES = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    # The narrowest window in which tables still have columns.
    "tablet": {"viewport": {"width": 901, "height": 1100}},
    "phone": PHONE,
}
LONG_TITLE = "KeyError in " + "checkout.payments.providers." * 6 + "retry while handling a refund that was made twice"
SETTINGS = f"""{MODEL}
models.'anthropic/scripted'.prices = {{ input = 300, output = 1500 }}

[automations.nightly-dependency-updates]
trigger = {{ kind = "cron", schedule = "0 3 29 2 *" }}
prompt = '''{LONG_TITLE}
CALL ask {{"question": "Should I also update the lock file?"}}'''
image = "app"
user = "bot"

[automations.alerts]
trigger = {{ kind = "datadog", secret_file = "alerts.secret" }}
prompt = "SAY Seen"
image = "app"
user = "bot"

[automations.crashes]
trigger = {{ kind = "sentry", secret_file = "missing.secret" }}
prompt = "SAY Seen"
image = "app"
user = "bot"
"""
EDIT = (
    r"printf '\n\ndef health() -> dict[str, str]:\n    return {\042status\042: \042ok\042}\n' >>web.py;"
    r" mkdir 'plan b'; echo 'Try a readiness probe too.' >'plan b/café.txt'; git mv agent/__main__.py agent/main.py"
)
REPLY = (
    "The route is `/health`, and it answers **before** the database is up. See [the notes](https://example.com/notes)."
)


@pytest.fixture(scope="module")
def session(admin):
    """Fills every page, and returns the session that has most to show."""
    (CONFIG.parent / "alerts.secret").write_text("a-shared-secret")
    write_config(SETTINGS)
    member = admin.member("a.member.with.a.rather.long.name")
    session = member.start_session(f"Add a health check to the web server\nRUN {EDIT}", shared=True)
    member.settle(session)
    plan = {"steps": [{"text": "Add the route", "done": True}, {"text": "Document it"}]}
    memory = {
        "action": "save",
        "scope": "everyone",
        "name": "health",
        "text": "Probes use `/health`.",
        "reason": "Asked",
    }
    for text in [f"CALL plan {json.dumps(plan)} THEN memory {json.dumps(memory)}", f"What is the route?\nSAY {REPLY}"]:
        member.ok("POST", f"/v1/sessions/{session}/prompts", {"text": text})
        member.settle(session)
    admin.settle(admin.start_session(f"{LONG_TITLE}\nFAIL now"))

    admin.ok("POST", "/v1/automations/nightly-dependency-updates/runs", {})
    for secret in ["a-shared-secret", "a-shared-secret", "wrong"]:
        alert = {"id": "1", "title": LONG_TITLE, "body": "It failed."}
        httpx.post(URL + "/hooks/automations/alerts", json=alert, headers={"Authorization": f"Bearer {secret}"})
    admin.ok("POST", "/v1/memories", {"file": "everyone/style.md", "text": "# Style\n\n- Short functions\n- No tabs"})
    secret = {
        "subject": {"image": "app"},
        "name": "PAYMENTS_SANDBOX_WEBHOOK_SIGNING_KEY",
        "value": "a-long-secret-value",
    }
    admin.ok("POST", "/v1/secrets", secret)
    member.ok("POST", f"/v1/vms/{member.ok('POST', '/v1/leases', APP)['id']}/pause")
    eventually(
        lambda: not {run["state"] for run in admin.ok("GET", "/v1/automation-runs")["items"]} & {"queued", "working"}
    )
    return session


def pages(session):
    """Each address, with a text that it has once it has loaded."""
    return {
        "sessions": "Add a health check",
        f"sessions/{session}": "before the database is up",
        "images": "app",
        "images/app": "==>",
        "secrets": "PAYMENTS_SANDBOX",
        "automations": "KeyError in checkout",
        "automations?view=webhooks": "Refused",
        "memories": "Probes use",
        "vms": "a.member.with",
        "people": "a.member.with",
        "hosts": "CPU",
        "audit": "/v1/secrets",
        "overview": "Restore latency",
        "nowhere": "No such page",
    }


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("theme", ["light", "dark"])
@in_both_browsers
def test_no_page_has_a_serious_fault_or_overflows(admin, visit, session, engine, theme, size):
    page, faults = visit(color_scheme=theme, **SIZES[size]), []

    def look_at(name, text):
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator(".loading")).to_have_count(0)
        faults.extend(faults_of(page, f"{engine}-{theme}-{size}-{name}"))

    look_at("sign-in", "Sign in to rewarm")
    assert page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches") == (theme == "dark")
    sign_in(page, admin.token)
    sections = page.locator(".sections a").evaluate_all("(links) => links.map((link) => link.hash.slice(2))")
    assert set(sections) <= set(pages(session))

    for path, text in pages(session).items():
        page.evaluate("(path) => void (location.hash = `#/${path}`)", path)
        look_at(path.replace(session, "one"), text)
        if path.endswith(session):
            for tab, text in {"Changes": "café.txt", "Media": "", "Terminal": "$", "Preview": "8000"}.items():
                press(page, tab, "tab")
                expect(page.get_by_role("tabpanel", name=tab)).to_contain_text(text)
                look_at(f"session-{tab}", "")
    page.get_by_role("button", name="Account:").click()
    look_at("account-menu", "")
    press(page, "Keyboard shortcuts")
    look_at("shortcuts", "")
    assert not faults, "\n".join(faults)
