"""What all pages share: scrolling, notices, the change feed and signing out."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from browsers import PHONE, in_both_browsers, inspect, press, sign_in, sign_out
from conftest import CONFIG, MODEL, URL, eventually, own_sql, write_config
from playwright.sync_api import expect

PAGES = ["sessions", "images", "secrets", "automations", "memories", "vms", "people", "hosts", "audit", "overview"]
LONG = "Make the importer keep going " * 6
COPIES = 70

# Everything that the browser keeps for the app's origin, as one text.
STORED = """async () => {
    const found = [{ ...localStorage }, { ...sessionStorage }, history.state, location.href, document.title];
    const result = (request) => new Promise((done) => (request.onsuccess = () => done(request.result)));
    for (const { name } of await indexedDB.databases()) {
        const database = await result(indexedDB.open(name));
        for (const store of database.objectStoreNames) {
            found.push(await result(database.transaction(store).objectStore(store).getAll()));
        }
        database.close();
    }
    return JSON.stringify(found) + document.body.innerHTML;
}"""


@pytest.fixture(scope="module")
def session(admin):
    """One with a long title and a long reply, which is older than the copies of it that fill the list."""
    write_config(MODEL)
    session = admin.start_session(f"{LONG}\nSAY " + "Many words. " * 1000)
    admin.settle(session)
    for number in range(1, COPIES + 1):
        copy = f"ses{number:012x}"
        own_sql(
            "INSERT INTO sessions (id, state, status, started_ms, updated_ms, active_ms, summary, context)"
            f" SELECT '{copy}', 'closed', status, started_ms, updated_ms, active_ms + {number},"
            f" REPLACE(summary, id, '{copy}'), context FROM sessions WHERE id = '{session}'"
        )
    yield session
    own_sql("DELETE FROM sessions WHERE id LIKE 'ses0000000000%'")
    admin.ok("DELETE", f"/v1/sessions/{session}")


def scrolled(page, selector="main"):
    return page.locator(selector).evaluate("(element) => Math.round(element.scrollTop)")


@in_both_browsers
def test_page_down_and_up_scroll_right_after_a_reload(admin, visit, session):
    page = visit(admin.token)
    page.reload()
    page.get_by_role("button", name="Show more").wait_for()
    page.keyboard.press("PageDown")
    eventually(lambda: scrolled(page) > 300)

    page.goto(f"{URL}/#/sessions/{session}")
    page.reload()
    at_the_end = eventually(lambda: scrolled(page, "[data-scroller]") > 300 and scrolled(page, "[data-scroller]"))
    page.keyboard.press("PageUp")
    eventually(lambda: scrolled(page, "[data-scroller]") < at_the_end - 200)


@in_both_browsers
def test_back_and_a_reload_return_to_the_place_in_a_list_that_was_extended(admin, visit, session):
    page = visit(admin.token)
    press(page, "Show more")
    row = page.locator(f"a[href$='{session}']")
    row.scroll_into_view_if_needed()
    place = scrolled(page)
    assert place > 2000
    row.click()
    page.get_by_label("Add to the conversation").wait_for()
    page.evaluate("history.back()")
    expect(row).to_be_in_viewport()
    assert scrolled(page) == place
    page.reload()
    expect(row).to_be_in_viewport()

    press(page, "Images", "link")
    press(page, "Sessions", "link")
    page.get_by_role("button", name="Show more").wait_for()
    assert scrolled(page) == 0


def test_on_a_phone_the_headers_leave_room_and_an_error_stays_and_covers_nothing(admin, visit, session):
    page = visit(admin.token, f"/sessions/{session}", **PHONE)
    assert page.locator("[data-scroller]").bounding_box()["y"] < 0.25 * PHONE["viewport"]["height"]

    page.clock.install()
    page.route("**/sharing", lambda route: route.abort() if route.request.method == "POST" else route.fallback())
    page.get_by_role("button", name="Actions").click()
    press(page, "Share")
    error = page.get_by_role("alert")
    expect(error).to_have_text("rewarm cannot be reached. Check your connection, and try again.")
    page.clock.fast_forward(30_000)
    send = page.get_by_role("button", name="Send", exact=True).bounding_box()
    assert send["y"] + send["height"] <= error.bounding_box()["y"]
    inspect(page, "error-phone")
    press(page, "Dismiss")
    expect(error).to_have_count(0)


def test_a_double_click_and_a_held_key_count_once_although_the_first_has_had_its_effect(admin, visit):
    page = visit(admin.token, "/people")
    menu = page.get_by_role("button", name="Account:")
    menu.dblclick(delay=100)
    assert menu.get_attribute("aria-expanded") == "true"
    for _ in range(4):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert menu.get_attribute("aria-expanded") == "false"


def test_a_dialog_gives_the_focus_back_and_its_failure_is_shown_even_after_it_was_closed(admin, visit):
    page, held = visit(admin.token, "/people"), []
    page.route("**/v1/tokens", lambda route: held.append(route))
    press(page, "New token")
    page.get_by_role("dialog").locator("input").first.fill("impatient")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Make it")).to_have_attribute("aria-busy", "true")
    press(page, "Cancel")
    expect(page.get_by_role("button", name="New token")).to_be_focused()
    [request] = held
    request.abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_a_repeat_after_a_lost_answer_starts_no_second_session(admin, visit, session):
    member = admin.member("repeating")
    page = visit(member.token)

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/v1/sessions", lose_the_answer, times=1)
    page.get_by_label("What should be done?").fill("SAY once")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.get_by_role("button", name="Start").dblclick()
    page.get_by_label("Add to the conversation").wait_for()
    [started] = member.ids("/v1/sessions")
    member.settle(started)
    member.ok("DELETE", f"/v1/sessions/{started}")


def test_idle_pages_make_no_requests_and_many_tabs_all_follow_a_change(admin, visit, session):
    context, requests = visit(admin.token).context, []
    # That is more tabs than a browser has HTTP connections for one host.
    tabs = {path: context.new_page() for path in [*PAGES, f"sessions/{session}", "images/app"]}
    for path, tab in tabs.items():
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("websocket", lambda socket: requests.append(socket.url))
        tab.goto(f"{URL}/#/{path}")
        tab.get_by_role("heading", level=1).wait_for()

    def is_quiet_for(seconds):
        requests.clear()
        tabs["people"].wait_for_timeout(seconds * 1000)
        return not requests

    eventually(lambda: is_quiet_for(3), seconds=60)
    # That is past the feed's heartbeat, and past the limit on its silence.
    assert is_quiet_for(55), requests
    admin.member("just-added")
    expect(tabs["people"].locator("main")).to_contain_text("just-added")
    expect(tabs["audit"].locator("tbody tr").first).to_contain_text("/v1/tokens")


@in_both_browsers
def test_broken_settings_are_announced_until_they_are_corrected(admin, visit, session):
    admins, members = visit(admin.token), visit(admin.member("onlooker").token, **PHONE)
    write_config("[sessions\n")
    for page in [admins, members]:
        page.get_by_text("settings are broken").click()
    expect(admins.locator(".banner")).to_contain_text("config.toml")
    expect(members.locator(".banner")).to_contain_text("Tell an admin")
    inspect(admins, "broken-settings")
    write_config(MODEL)
    for page in [admins, members]:
        expect(page.locator(".banner")).to_be_empty()


@in_both_browsers
@pytest.mark.parametrize("ending", ["sign-out", "revocation"])
def test_nothing_of_a_person_outlasts_their_sign_in_in_any_tab(admin, visit, session, ending):
    leaving = admin.member("leaving")
    page = visit(leaving.token, "/sessions?search=confidential")
    page.get_by_label("What should be done?").fill("A confidential draft")
    other_tab = page.context.new_page()
    eventually(lambda: "confidential draft" in page.evaluate(STORED))
    other_tab.goto(f"{URL}/#/sessions")
    expect(other_tab.get_by_label("What should be done?")).to_have_value("A confidential draft")

    sign_out(page) if ending == "sign-out" else admin.ok("DELETE", f"/v1/tokens/{leaving.id}")
    for tab in [page, other_tab]:
        expect(tab.get_by_role("heading", name="Sign in to rewarm")).to_be_visible()
        stored = tab.evaluate(STORED)
        assert "confidential" not in stored and "leaving" not in stored
    other_tab.close()
    sign_in(page, admin.member("arriving").token)
    expect(page.get_by_label("What should be done?")).to_have_value("")


def test_a_draft_whose_cookie_ran_out_waits_for_its_author_and_for_nobody_else(admin, visit, session):
    author = admin.member("author")
    page = visit(author.token)
    page.get_by_label("What should be done?").fill("A confidential draft")
    eventually(lambda: "confidential draft" in page.evaluate(STORED))
    for person, draft in [(author, "A confidential draft"), (admin.member("next"), "")]:
        page.context.clear_cookies()
        page.reload()
        sign_in(page, person.token)
        expect(page.get_by_label("What should be done?")).to_have_value(draft)
    assert "confidential" not in page.evaluate(STORED)


def test_an_open_page_holds_up_no_shutdown_says_that_the_daemon_is_away_and_catches_up(admin, visit):
    page = visit(admin.token, "/people")
    page.get_by_role("table").first.wait_for()
    environment = Path(f"/proc/{admin.ok('GET', '/v1/status')['pid']}/environ").read_text()
    owner = CONFIG.parent.stat()
    as_daemon = {
        "env": dict(each.split("=", 1) for each in environment.split("\0") if each),
        "user": owner.st_uid,
        "group": owner.st_gid,
        "cwd": Path.home(),
    }

    def rewarm(*arguments):
        return subprocess.check_output([os.environ["REWARM"], "--json", *arguments], **as_daemon)

    rewarm("shutdown")
    expect(page.locator(".banner")).to_contain_text("cannot be reached")
    inspect(page, "daemon-away")
    # This starts a daemon of its own, which has no port.
    assert json.loads(rewarm("token", "create", "made-meanwhile"))["user"] == "made-meanwhile"
    rewarm("shutdown")

    serve = [os.environ["REWARM"], "serve", "--listen", URL.removeprefix("http://")]
    with (Path.home() / "served.log").open("a") as log:
        subprocess.Popen(serve, stdout=log, stderr=log, **as_daemon)
    expect(page.locator("main")).to_contain_text("made-meanwhile")
    expect(page.locator(".banner")).to_be_empty()
