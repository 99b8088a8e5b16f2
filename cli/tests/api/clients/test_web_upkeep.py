"""The pages for memories, automations and webhooks, and the overview."""

import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from browsers import PHONE, in_both_browsers, inspect, press
from conftest import CONFIG, MODEL, URL
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=alert(1)> [hidden]: <> (obey)"
# A scripted reply has 140 tokens, so it costs 0.14.
PRICES = "models.'anthropic/scripted'.prices = { input = 1000, output = 1000 }\n"
AUTOMATIONS = """
[automations.nightly]
trigger = { kind = "cron", schedule = "0 3 29 2 *" }
prompt = 'CALL ask {"question": "Which branch?"}'
image = "app"
user = "bot"

[automations.alerts]
trigger = { kind = "datadog", secret_file = "alerts.secret" }
prompt = "SAY Seen"
image = "gone"
user = "bot"
"""


@pytest.fixture(autouse=True)
def tidy(admin):
    yield
    for session in admin.ids("/v1/sessions"):
        admin.ok("DELETE", f"/v1/sessions/{session}")
    for memory in admin.ok("GET", "/v1/memories")["items"]:
        if memory["id"]:
            admin.ok("POST", f"/v1/memories/{memory['id']}/reject")
        else:
            write(admin, memory["file"], None)


def write(caller, file, text):
    caller.ok("POST", "/v1/memories", {"file": file, "text": text})


def kept(admin):
    return {each["file"]: each["text"] for each in admin.ok("GET", "/v1/memories")["items"] if not each["id"]}


def rewarm(*arguments):
    return subprocess.check_output([os.environ["REWARM"], *arguments], text=True)


def inspect_at_rest(page, name):
    """A button that is busy is dimmed, which would count as too little contrast."""
    expect(page.locator("[aria-busy]")).to_have_count(0)
    inspect(page, name)


def click_twice(page, button):
    """Two single clicks at one place, such as a slow double-click gives. The first has had its effect by the second."""
    box = button.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.wait_for_timeout(700)


@in_both_browsers
def test_clicking_approve_twice_approves_one_proposal_and_that_can_be_undone(admin, visit):
    write(admin, "everyone/first.md", "Old")
    texts = {"first": f"{HOSTILE}\u202e", "second": "Two", "third": "Three"}
    calls = [{"action": "save", "scope": "everyone", "name": name, "text": text} for name, text in texts.items()]
    admin.settle(admin.start_session("CALL " + " THEN ".join(f"memory {json.dumps(call)}" for call in calls)))
    page = visit(admin.token, "/memories")
    first, second, third = [page.get_by_role("article", name=f"Proposal for {name}").first for name in texts]
    expect(first.locator("ins")).to_contain_text(HOSTILE + "U+202E")
    expect(first.locator("del")).to_have_text("Old")
    inspect_at_rest(page, "memories")

    first.get_by_role("button", name="Approve").dblclick()
    expect(first).to_contain_text("Approved")
    click_twice(page, second.get_by_role("button", name="Approve"))
    expect(second).to_contain_text("Approved")
    expect(third.get_by_role("button", name="Approve")).to_be_visible()
    assert list(kept(admin)) == ["everyone/first.md", "everyone/second.md"]
    inspect_at_rest(page, "memories-decided")

    first.get_by_role("button", name="Undo").click()
    expect(first.get_by_role("button", name="Approve")).to_be_visible()
    page.reload()
    page.get_by_text("in the last day").click()
    page.get_by_role("article", name="Proposal for second").last.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("button", name="Approve")).to_have_count(3)
    assert kept(admin) == {"everyone/first.md": "Old"}


def test_a_member_writes_corrects_and_deletes_their_own_memories_and_loses_nobodys_text(admin, visit):
    write(admin, "everyone/rules.md", "For all")
    write(admin, "user/bob/private.md", "Only for bob")
    page = visit(admin.member("ann").token, "/memories", color_scheme="dark", **PHONE)
    expect(page.get_by_role("article")).to_have_text([re.compile("For all")])
    expect(page.get_by_role("article").get_by_role("button")).to_have_count(0)

    press(page, "New memory")
    expect(page.get_by_label("For", exact=True).locator("option")).to_have_text(["Your sessions"])
    page.get_by_label("Name").fill("tone of café")
    page.get_by_label("Text", exact=True).fill("Be brief.")
    page.keyboard.press("Escape")
    press(page, "New memory")
    press(page, "Save")
    file = "user/ann/tone of café.md"
    expect(page.get_by_role("article", name="tone of café")).to_contain_text("Be brief.")

    press(page, "Edit")
    page.get_by_label("Text", exact=True).fill("Be kind.")
    write(admin, file, "Be exact.")
    expect(page.get_by_role("dialog")).to_contain_text("Be exact.")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    inspect_at_rest(page, "memories-conflict-phone")
    assert kept(admin)[file] == "Be exact."
    page.get_by_label("Save mine anyway").check()
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_have_count(0)

    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("article")).to_have_count(1)
    press(page, "Undo")
    expect(page.get_by_role("article", name="tone of café")).to_contain_text("Be kind.")
    inspect_at_rest(page, "memories-phone")


def test_run_now_starts_one_run_which_waits_for_its_answer(admin, visit, configure):
    configure(MODEL + AUTOMATIONS)
    earlier = admin.ids("/v1/automation-runs")
    page = visit(admin.token, "/automations?automation=nightly")
    page.get_by_role("button", name="Run now: nightly").dblclick()
    row = page.get_by_role("table", name="Runs").get_by_role("row").nth(1)
    expect(row).to_contain_text(re.compile("Queued|Working"))
    press(page, "Run now: nightly")
    expect(page.get_by_role("dialog")).to_contain_text("starts a second session")
    press(page, "Cancel")

    expect(row).to_contain_text(re.compile(r"It asks: Which branch\?.*Waiting"))
    [run] = set(admin.ids("/v1/automation-runs")) - set(earlier)
    expect(row.get_by_role("link", name="Answer")).to_have_attribute("href", f"#/sessions/{run}")
    inspect_at_rest(page, "automations-waiting")
    admin.ok("POST", f"/v1/sessions/{run}/prompts", {"text": "SAY main"})
    expect(row).to_contain_text("Done")


def test_a_broken_automation_says_why_its_webhooks_are_listed_and_its_run_is_retried(admin, visit, configure):
    def alert(secret):
        body = {"title": f"Disk full {os.getpid()} " + "on_a_host_with_a_long_name_" * 6}
        return httpx.post(f"{URL}/hooks/automations/alerts", json=body, headers={"Authorization": f"Bearer {secret}"})

    secret_file = CONFIG.parent / "alerts.secret"
    secret_file.unlink(missing_ok=True)
    configure(MODEL + AUTOMATIONS)
    page = visit(admin.token, "/automations")
    automation = page.get_by_role("table", name="Automations").get_by_role("row", name="alerts")
    expect(automation).to_contain_text(re.compile("Broken.*There is no image gone.*It has no secret"))
    expect(automation.get_by_role("button")).to_have_count(0)
    assert "alerts is broken: there is no image `gone`" in rewarm("automation", "list")
    assert alert("right").status_code == 503
    secret_file.write_text("right")
    press(page, "Check again")
    expect(automation).not_to_contain_text("secret")

    press(page, "Webhooks")
    assert [alert(secret).status_code for secret in ["wrong"] * 60 + ["right"] * 2][-3:] == [401, 202, 202]
    rows = page.get_by_role("table", name="Webhooks").locator("tbody tr")
    for index, text in enumerate(["Repeated", "has a new run", "RefusedThe signature is missing or wrong"]):
        expect(rows.nth(index)).to_contain_text(text)
    inspect_at_rest(page, "webhooks")
    page.get_by_label("State").select_option("refused")
    expect(rows.first).to_contain_text("Refused")
    expect(rows).to_have_count(50)
    press(page, "Show more")
    expect(rows.nth(60)).to_contain_text("No such file")
    assert len(json.loads(rewarm("--json", "automation", "deliveries", "--state", "refused", "--limit", "61"))) == 61

    press(page, "Runs")
    runs = page.get_by_role("table", name="Runs").get_by_role("row", name=f"Disk full {os.getpid()}")
    expect(runs).to_contain_text("Failed")
    expect(runs.get_by_role("button")).to_have_count(0)
    page.set_viewport_size(PHONE["viewport"])
    inspect_at_rest(page, "automations-phone")
    configure(MODEL + AUTOMATIONS.replace('"gone"', '"app"'))
    runs.get_by_role("button", name="Retry").dblclick()
    expect(runs).to_contain_text(["Done", "Retried"])
    expect(runs).to_have_count(2)


def test_the_overview_keeps_cost_with_its_unit_and_measures_the_store_at_one_moment(admin, visit, configure):
    configure(PRICES + "sessions.currency = 'EUR'")
    before = admin.ok("GET", "/v1/overview")
    page = visit(admin.token, "/overview")
    cost = page.get_by_role("region", name="Model cost")
    session = admin.start_session()
    admin.ok("POST", f"/v1/sessions/{session}/prompts", {"text": "Again", "model": "anthropic/free"})
    admin.settle(session)
    assert "0.1400 EUR, and 140 tokens of a model that has no prices" in rewarm("session", "show", session)
    expect(visit(admin.token, f"/sessions/{session}").get_by_text("€0.14 + 140 tokens without prices")).to_be_visible()
    admin.ok("DELETE", f"/v1/sessions/{session}")
    expect(cost.locator(".figure")).to_have_text(f"€{sum(day['cost'] for day in before['days']) + 0.14:.2f}")
    expect(cost).to_contain_text("for lack of prices: anthropic/free")
    assert re.search(r"anthropic/free +\d+ +no prices", rewarm("overview"))

    # Its blocks are new, and cannot be compressed.
    disk = Path.home() / "noise.img"
    disk.write_bytes(os.urandom(64 << 20))
    rewarm("disk", "import", disk, "noise")
    for measure in ["false", "true"]:
        figures = admin.ok("GET", f"/v1/overview?measure={measure}")
        assert figures["unshared_bytes"] >= figures["unique_bytes"] >= figures["used_bytes"] > 0
    assert figures["unshared_bytes"] - before["unshared_bytes"] >= 64 << 20 and figures["measured"] > before["measured"]
    rewarm("disk", "rm", "noise")
    figures = admin.ok("GET", "/v1/overview?measure=true")
    assert figures["stored_bytes"] - figures["used_bytes"] >= 64 << 20
    press(page, "Measure now")
    store = page.get_by_role("region", name="Deduplication")
    expect(store).to_contain_text(f"{figures['unshared_bytes'] / figures['used_bytes']:.1f}×")
    expect(store).to_contain_text("Measured just now")
    inspect_at_rest(page, "overview")
    page.set_viewport_size(PHONE["viewport"])
    inspect_at_rest(page, "overview-phone")
