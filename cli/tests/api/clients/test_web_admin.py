"""The pages for VMs, people, hosts and the audit log."""

import pytest
from browsers import PHONE, inspect, press
from conftest import APP, MEMBERSHIP, MODEL, Caller, write_config
from e2b import Sandbox
from playwright.sync_api import expect


@pytest.fixture(scope="module", autouse=True)
def settings():
    write_config(MODEL)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_vms_are_shown_with_their_holders_and_can_be_paused_resumed_and_ended(admin, visit):
    page, member = visit(admin.token, "/vms"), admin.member("holding")
    vm = member.ok("POST", "/v1/leases", APP)["id"]
    expect(row(page, vm)).to_contain_text("holdingLease")
    own = visit(member.token, "/vms", color_scheme="dark", **PHONE)
    press(own, f"Pause {vm}")
    expect(row(page, vm)).to_contain_text("Paused")
    inspect(own, "vms-phone")

    box = Sandbox.create("app", api_key=member.token, timeout=3000)
    expect(row(page, box.sandbox_id)).to_contain_text("holdingSandbox")
    press(page, f"End {box.sandbox_id}")
    press(page, "End it")
    expect(row(own, box.sandbox_id)).to_have_count(0)

    session = member.start_session("A long title " * 20)
    taken = member.settle(session)["vm"]
    expect(row(page, taken)).to_contain_text("Session of holding")
    write_config(MODEL + "pool.app = 1")
    expect(page.get_by_role("table", name="VMs in the pool")).to_contain_text("app@")
    inspect(page, "vms")
    write_config(MODEL)
    page.get_by_label("Search").fill("long title")
    expect(row(page, "app@")).to_have_count(1)

    # What the dialog promises: the session goes on from its last turn.
    press(page, f"End {taken}")
    press(page, "End it")
    expect(row(page, taken)).to_have_count(0)
    member.ok("POST", f"/v1/sessions/{session}/prompts", {"text": "RUN true"})
    assert member.settle(session)["outcome"] == "answered"
    member.ok("DELETE", f"/v1/sessions/{session}")

    press(own, f"Resume {vm}")
    expect(row(own, vm)).to_contain_text("Running")
    member.ok("DELETE", f"/v1/vms/{vm}")
    expect(own.get_by_text("Nobody holds a VM")).to_be_visible()


def test_a_token_is_shown_once_and_a_person_is_signed_out_everywhere(admin, visit):
    page = visit(admin.token, "/people", permissions=["clipboard-read"])
    press(page, "New token")
    page.get_by_label("Name", exact=True).fill("two words")
    press(page, "Make it")
    expect(page.get_by_role("alert")).to_contain_text("A name has up to 64")
    page.get_by_label("Name", exact=True).fill("leaver")
    page.get_by_role("button", name="Make it").dblclick()
    token = page.get_by_label("The new token").input_value()
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == token
    inspect(page, "people-new-token")
    press(page, "Close")
    assert token not in page.content()
    assert Caller(token).ok("GET", "/v1/me")["admin"] is False

    theirs, second, third = visit(token), admin.member("leaver"), admin.member("leaver")
    person = page.get_by_role("table", name="People").get_by_role("row").filter(has_text="leaver")
    expect(person.get_by_role("cell")).to_have_text(["leaver", "Member", "3", "1", "0", "0", "Sign out"])
    inspect(page, "people")
    press(page, f"Revoke {third.id}")
    press(page, "Revoke it")
    expect(row(page, third.id)).to_have_count(0)
    assert [third.get("/v1/me").status_code, second.get("/v1/me").status_code] == [401, 200]

    press(page, "Sign out leaver everywhere")
    press(page, "Sign them out")
    expect(theirs.get_by_role("heading", name="Sign in to rewarm")).to_be_visible()
    expect(row(page, "leaver")).to_have_count(0)
    assert second.get("/v1/me").status_code == 401


def test_the_audit_log_is_filtered_and_paged_and_follows_new_entries(admin, visit):
    member = admin.member("audited")
    for number in range(60):
        member.delete(f"/v1/vms/absent-{number}")
    page = visit(admin.token, f"/audit?q={member.id}&user=audited")
    expect(row(page, "absent")).to_have_count(50)
    press(page, "Show more")
    expect(row(page, "absent")).to_have_count(60)
    member.get("/v1/tokens")
    expect(row(page, "GET /v1/tokens")).to_contain_text("Forbidden")
    page.get_by_label("Search").fill("ABSENT-5")
    expect(row(page, "absent")).to_have_count(11)
    inspect(page, "audit")
    page.get_by_label("Up to").fill("2020-01-01")
    expect(page.get_by_text("No entry matches")).to_be_visible()


def test_a_host_shows_its_capacity_and_only_a_fleets_can_be_drained(admin, visit):
    write_config(MODEL + "leases.max_vms = 7")
    page = visit(admin.token, "/hosts")
    expect(row(page, "0 of 7")).to_contain_text("Ready")
    vm = admin.ok("POST", "/v1/leases", APP)["id"]
    expect(row(page, "1 of 7")).to_be_visible()
    inspect(page, "hosts")
    if MEMBERSHIP.exists():
        page.get_by_role("button", name="Drain").click()
        expect(page.get_by_role("dialog")).to_contain_text("No other host takes work")
        press(page, "Drain it")
        expect(page.get_by_text("0 VMs moved, 1 left paused")).to_be_visible()
        expect(row(page, "Draining")).to_contain_text("0 of 7")
        inspect(page, "hosts-draining")
        page.get_by_role("button", name="Take work").click()
        expect(page.get_by_text("with room for 7 more VMs")).to_be_visible()
    else:
        expect(page.get_by_text("A single host, in no fleet, with room for 6 more VMs.")).to_be_visible()
        expect(page.get_by_role("button", name="Drain")).to_have_count(0)
    admin.ok("DELETE", f"/v1/vms/{vm}")
