"""The web app and the extension, in Chromium."""

import json
import re
import shutil

import httpx
import pytest
from browsers import CHROMIUM, press, sign_out
from conftest import MODEL, ROOT, URL, eventually, write_config
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

HOSTILE = "<img src=x onerror=alert(1)><b id=bold>[a](javascript:alert(1))"


@pytest.fixture(scope="module", autouse=True)
def settings():
    write_config(
        MODEL
        + "[automations.nightly]\ntrigger = { kind = 'cron', schedule = '0 3 29 2 *' }\nimage = 'app'\nuser = 'bot'\nprompt = 'Tidy'"
    )


def say(page, text):
    page.get_by_label("Add to the conversation").fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Add to the conversation")).to_have_value("")


def test_a_cookie_works_only_for_the_web_app_and_ends_with_its_token(admin, visit):
    page, member = visit(), admin.member("visitor")
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    page.get_by_label("Token").fill(f" {member.token} ")
    press(page, "Sign in")
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    expect(page.get_by_role("link", name="Overview")).to_have_count(0)

    [cookie] = page.context.cookies()
    assert cookie["httpOnly"] and member.token not in cookie["value"]
    jar = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    for headers, status in [
        ({"Origin": URL}, 404),
        ({}, 401),
        ({"Origin": "null"}, 401),
        ({"Origin": URL.replace("//", "//8000-vm.")}, 401),
        ({"Origin": URL, "Sec-Fetch-Site": "same-site"}, 401),
    ]:
        assert httpx.delete(URL + "/v1/vms/none", headers=jar | headers).status_code == status, headers
    assert httpx.get(URL + "/v1/me", headers=jar | {"Sec-Fetch-Site": "cross-site"}).status_code == 401
    with pytest.raises(InvalidStatus, match="401"):
        connect(URL.replace("http", "ws") + "/v1/runs", origin="http://other.test", additional_headers=jar)
    assert (
        httpx.post(
            URL + "/auth/token", json={"token": member.token}, headers={"Origin": "http://other.test"}
        ).status_code
        == 403
    )

    sign_out(page)
    expect(page.get_by_label("Token")).to_be_visible()
    assert httpx.get(URL + "/v1/me", headers=jar).status_code == 401
    page = visit(member.token)
    admin.ok("DELETE", f"/v1/tokens/{member.id}")
    expect(page.get_by_label("Token")).to_be_visible()


def test_two_people_share_a_session_from_the_first_key_to_its_fork(admin, visit):
    first, second = admin.member("first"), admin.member("second")
    page = visit(first.token)
    page.get_by_label("What should be done?").wait_for()
    page.keyboard.press("/")
    page.keyboard.type("R")
    expect(page.get_by_text("VM ready")).to_be_visible()
    assert admin.ok("GET", "/v1/status")["warm_vms"] == 1
    page.keyboard.type(f"UN echo '{HOSTILE}' | tee NOTES")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Delivered")).to_be_visible()
    assert admin.ok("GET", "/v1/overview")["pool_hits"] == 1
    page.locator(".call summary").click()
    expect(page.locator(".call .output")).to_contain_text(HOSTILE)
    expect(page.locator(".lines .added")).to_have_text("+" + HOSTILE)

    session = page.url.rsplit("/", 1)[1]
    expect(visit(second.token, f"/sessions/{session}").get_by_text("there is no session")).to_be_visible()
    press(page, "Share")
    page.get_by_role("button", name="Make private").wait_for()
    phone = visit(second.token, f"/sessions/{session}", viewport={"width": 375, "height": 700}, color_scheme="dark")
    expect(page.get_by_label("second is here")).to_be_visible()
    say(page, "RUN sleep 999")
    page.locator(".dot.running").wait_for()
    say(phone, f"SAY **Strong** {HOSTILE}")
    expect(page.locator(".queue")).to_contain_text("second: SAY")
    press(phone, "Cancel turn")
    expect(page.locator(".said").filter(has=page.locator("strong"))).to_have_text(f"Strong {HOSTILE}")
    expect(page.locator("main img, #bold, [href^=javascript]")).to_have_count(0)
    assert phone.evaluate("document.documentElement.scrollWidth") == 375
    phone.close()
    expect(page.get_by_label("second is here")).to_have_count(0)

    press(page, "Terminal", "tab")
    expect(page.locator(".terminal")).to_contain_text("$")
    page.keyboard.type("touch LATER; printf '\\033[31m%s\\033[m\\n' '<i>'$((6 * 7)); seq 200\n")
    expect(page.locator(".terminal span", has_text="<i>42")).to_have_css("color", "rgb(240, 113, 113)")
    expect(page.locator(".terminal")).to_contain_text("199200")
    press(page, "VS Code", "tab")
    expect(page.get_by_text("this image has no `code-server`")).to_be_visible()

    press(page, "Preview", "tab")
    page.get_by_label("Port").fill("8000")
    press(page, "Open")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("localhost")
    assert "rewarm_" not in page.frames[1].content() + page.frames[1].evaluate("document.cookie")
    attack = "url => fetch(url, { method: 'POST', mode: 'no-cors', credentials: 'include' }).catch(String)"
    page.frames[1].evaluate(attack, f"{URL}/v1/sessions/{session}/close")
    assert first.settle(session)["state"] == "idle"

    page.get_by_role("button", name="Rewind here").first.click()
    press(page, "Rewind")
    expect(page.get_by_text("Rewound to the end of turn 1")).to_be_visible()
    press(page, "Fork")
    expect(page.get_by_text("Forked from")).to_be_visible()
    press(page, "Changes", "tab")
    expect(page.locator(".file summary code")).to_have_text(["NOTES"])
    press(page, "Close")
    press(page, "Close it")
    expect(page.get_by_label("Add to the conversation")).to_be_hidden()
    first.ok("DELETE", f"/v1/sessions/{session}")


def test_a_dropped_connection_loses_and_repeats_no_event(admin, visit):
    page, session, sockets, is_down = visit(admin.token), admin.start_session("SAY one"), [], False

    def route(socket):
        sockets.append(socket)
        socket.close() if is_down else socket.connect_to_server()

    page.route_web_socket(re.compile("watch"), route)
    page.goto(f"{URL}/#/sessions/{session}")
    page.reload()
    expect(page.locator(".ending")).to_have_count(1)
    is_down = True
    sockets[-1].close()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    admin.ok("POST", f"/v1/sessions/{session}/prompts", {"text": "SAY two"})
    admin.settle(session)
    expect(page.locator(".said p")).to_have_text(["one"])
    is_down = False
    expect(page.locator(".said p")).to_have_text(["one", "two"])
    expect(page.get_by_text("Reconnecting")).to_have_count(0)
    admin.ok("DELETE", f"/v1/sessions/{session}")


def test_an_admin_sees_to_memories_automations_and_images(admin, visit):
    proposal = {"action": "save", "scope": "everyone", "name": "tabs", "text": HOSTILE, "reason": "Asked for"}
    admin.settle(admin.start_session(f"CALL memory {json.dumps(proposal)}"))
    page = visit(admin.token)
    page.keyboard.type("gm")
    expect(page.locator("article")).to_contain_text(HOSTILE)
    press(page, "Approve")
    expect(page.get_by_text("Nothing to approve")).to_be_visible()
    assert [memory["id"] for memory in admin.ok("GET", "/v1/memories")["items"]] == [None]

    page.keyboard.type("ga")
    press(page, "Run nightly now")
    expect(page.get_by_role("row", name="Started by hand")).to_contain_text("Done")

    page.keyboard.type("go")
    expect(page.get_by_text(re.compile(r"0 of \d sessions ended in a merged"))).to_be_visible()
    assert (
        page.locator(".columns").first.locator("> div").count()
        == len(admin.ok("GET", "/v1/overview")["restores_ms"])
        > 0
    )

    page.keyboard.type("gi")
    page.get_by_role("link", name="app").wait_for()
    page.keyboard.type("j\n")
    expect(page.get_by_label("Build log")).to_contain_text("==>")
    press(page, "Rebuild")
    expect(page.get_by_text("It is up to date")).to_be_visible()


def test_the_extension_starts_a_session_with_an_element_and_a_screenshot(admin, playwright, tmp_path):
    # Only a person can click the toolbar or answer a request for access, so this copy has access already.
    folder = shutil.copytree(ROOT / "clients/chrome", tmp_path / "extension")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"host_permissions": ["<all_urls>"]}))
    options = CHROMIUM | {"args": [f"--load-extension={folder}"], "ignore_default_args": ["--disable-extensions"]}
    with playwright.chromium.launch_persistent_context(tmp_path / "profile", **options) as context:
        context.set_default_timeout(180_000)
        worker = context.service_workers[0] if context.service_workers else context.wait_for_event("serviceworker")
        page = context.new_page()
        page.route(
            "**/shop*",
            lambda route: route.fulfill(
                content_type="text/html", body="<form id=buy>Buy<input type=hidden value=private></form>"
            ),
        )
        page.goto(URL + "/shop?key=private")
        eventually(lambda: worker.evaluate("Boolean(globalThis.chrome?.action?.onClicked.hasListeners())"))
        worker.evaluate(
            "async () => chrome.action.onClicked.dispatch((await chrome.tabs.query({ url: '*://*/shop*' }))[0])"
        )
        page.locator("#rewarm-picker").wait_for()
        with context.expect_page() as opened:
            page.locator("#buy").click(force=True)
        window = opened.value
        expect(window.get_by_label("Address")).to_be_visible()
        window.get_by_label("Address").fill(URL + "/#/sessions")
        window.get_by_label("Token").fill(admin.member("designer").token)
        press(window, "Connect")
        window.get_by_label("What should change?").fill("Make it green")
        with context.expect_page() as opened:
            window.get_by_role("button", name="Start a session").click(no_wait_after=True)
        opened.value.wait_for_url("**/sessions/ses*")
        session = opened.value.url.rsplit("/", 1)[1]
    assert admin.settle(session)["message"] == "I see a picture."
    [prompt] = admin.prompts(session)
    assert (
        prompt["text"].startswith("Make it green")
        and '#buy\n\n<form id="buy">Buy' in prompt["text"]
        and "private" not in prompt["text"]
    )
    assert admin.get(f"/v1/sessions/{session}/artifacts/{prompt['pictures'][0]}").content.startswith(b"\xff\xd8\xff")
    refused = admin.post(f"/v1/sessions/{session}/prompts", json={"text": "And this", "pictures": ["PHN2Zz4="]})
    assert refused.status_code == 400 and "neither PNG nor JPEG" in refused.text
