"""The web app's sign-in and main flow, and the extension. The files `test_web_*.py` have the rest."""

import json
import shutil

import httpx
import pytest
from browsers import CHROMIUM, in_both_browsers, inspect, press, sign_out
from conftest import MODEL, ROOT, URL, eventually, write_config
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


@pytest.fixture(scope="module", autouse=True)
def settings():
    write_config(MODEL)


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
    expect(page.get_by_role("navigation")).to_have_count(0)


def test_the_files_come_with_or_without_gzip_and_with_their_packages_licences():
    zipped, plain = (
        httpx.get(URL + "/app/main.js", headers={"Accept-Encoding": each}) for each in ["gzip", "identity"]
    )
    assert zipped.headers["content-encoding"] == "gzip" and "content-encoding" not in plain.headers
    assert zipped.content == plain.content and "require-trusted-types-for" in plain.headers["content-security-policy"]
    assert httpx.get(URL + "/app/main.js", headers={"If-None-Match": plain.headers["etag"]}).status_code == 304
    notices = httpx.get(URL + "/app/licenses.txt").text
    for name, version in json.loads((ROOT / "server/web/package.json").read_text())["dependencies"].items():
        assert (f"{name} {version} (" in notices) == (name != "esbuild"), name


@in_both_browsers
def test_a_member_signs_in_prompts_reads_the_diff_and_uses_the_terminal(admin, visit, engine):
    member = admin.member(f"in-{engine}")
    page = visit(member.token)
    page.get_by_label("What should be done?").wait_for()
    page.keyboard.press("/")
    page.keyboard.type("RUN echo '<b>bold</b>' >NOTES\n")
    expect(page.get_by_role("log", name="Transcript")).to_contain_text("Delivered")
    expect(page.get_by_role("tabpanel", name="Changes")).to_contain_text("<b>bold</b>")
    inspect(page, f"session-{engine}")

    press(page, "Terminal", "tab")
    page.keyboard.type("echo $((6 * 7))-$(cat NOTES)\n")
    expect(page.get_by_role("tabpanel", name="Terminal")).to_contain_text("42-<b>bold</b>")
    member.ok("DELETE", "/v1/sessions/" + page.url.rsplit("/", 1)[1])
    expect(page.get_by_role("heading", name="No such session")).to_be_visible()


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
