"""The list of sessions, the composer and the transcript, in a browser."""

import base64
import json
import os
import random
import re
import struct
import subprocess
import zlib

import pytest
from browsers import PHONE, in_both_browsers, inspect, press, sign_in, sign_out
from conftest import MODEL, URL, write_config
from playwright.sync_api import expect

HOSTILE = "<img src=x onerror=alert(1)><b id=bold>[a](javascript:alert(1))"
NEW = "What should be done?"
NEXT = "Add to the conversation"

# The browser's own notifications cannot be read back, so this stands in for them.
RECORD_NOTIFICATIONS = """window.told = [];
window.Notification = class {
    static permission = "default";
    static async requestPermission() { return (this.permission = "granted"); }
    constructor(title, { body }) { Object.assign(this, { title, body }); told.push(this); }
    close() {}
}"""

HAND_OVER = """(target, [type, base64]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(base64), (each) => each.charCodeAt(0))], "a.png", { type: "image/png" }));
    const event = new Event(type, { bubbles: true, cancelable: true });
    target.dispatchEvent(Object.assign(event, { clipboardData: files, dataTransfer: files }));
}"""


@pytest.fixture(autouse=True)
def clean_slate(admin):
    write_config(MODEL + "[models.'openai/scripted']\n")
    yield
    for session in admin.ids("/v1/sessions?children=false"):
        admin.ok("DELETE", f"/v1/sessions/{session}")


def png(width, height):
    """Noise, which does not compress."""
    noise = random.Random(width)
    rows = b"".join(b"\0" + noise.randbytes(3 * width) for _ in range(height))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def attach(page, name, content):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "image/png", "buffer": content})


def say(page, text, key="Enter"):
    page.get_by_label(NEXT).fill(text)
    page.keyboard.press(key)
    expect(page.get_by_label(NEXT)).to_have_value("")


def act(page, name):
    press(page, "Actions")
    press(page, name)


def status(page):
    return page.locator(".heading .badge").first


def rewarm(*arguments):
    return subprocess.run([os.environ["REWARM"], *arguments], capture_output=True, text=True, check=False)


def test_two_people_share_a_session_from_the_first_key_to_its_removal(admin, visit):
    first, second = admin.member("first"), admin.member("second")
    page = visit(first.token)
    page.get_by_label(NEW).wait_for()
    page.keyboard.press("/")
    page.keyboard.type("R")
    expect(page.get_by_text("VM ready")).to_be_visible()
    assert admin.ok("GET", "/v1/status")["warm_vms"] == 1
    page.keyboard.type(f"UN echo '{HOSTILE}' | tee NOTES")
    page.keyboard.press("Enter")
    expect(status(page)).to_have_text("Pushed")
    assert admin.ok("GET", "/v1/status")["warm_vms"] == 0
    page.locator(".call summary").click()
    expect(page.locator(".call .output")).to_contain_text(HOSTILE)

    session = page.url.rsplit("/", 1)[1].split("?")[0]
    phone = visit(second.token, f"/sessions/{session}", color_scheme="dark", **PHONE)
    expect(phone.get_by_role("heading", name="No such session")).to_be_visible()
    act(page, "Share")
    expect(page.get_by_label("second is here")).to_be_visible()
    press(phone, "Actions")
    expect(phone.locator(".heading .menu-items button:visible", has_not_text="Notify")).to_have_text(["Fork"])
    phone.keyboard.press("Escape")
    expect(phone.locator(".ending button")).to_have_text(["Fork here"])

    say(page, r"RUN printf 'so \033[31mfar\033[m\n'; sleep 999")
    expect(page.locator(".call + .output")).to_have_text("so far")
    phone.reload()
    expect(phone.locator(".call + .output")).to_have_text("so far")
    say(phone, f"SAY **Strong** {HOSTILE}")
    say(page, "SAY never")
    expect(phone.locator(".queue li")).to_contain_text(["second: SAY", "first: SAY never"])
    expect(phone.locator(".queue button")).to_have_text(["Edit", "Withdraw"])
    expect(phone.get_by_role("button", name="Steer")).to_have_count(0)
    inspect(phone, "session-working-phone")
    inspect(page, "session-working")
    assert phone.locator(".transcript").bounding_box()["y"] < 0.25 * PHONE["viewport"]["height"]
    press(page, "Withdraw")
    expect(phone.locator(".queue li")).to_have_count(1)
    press(phone, "Cancel turn")
    expect(page.locator(".said strong")).to_have_text("Strong")
    expect(page.locator(".said").last).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("main img, #bold, [href^=javascript]")).to_have_count(0)
    act(page, "Make private")
    expect(phone.get_by_role("heading", name="No such session")).to_be_visible()
    phone.close()
    expect(page.get_by_label("second is here")).to_have_count(0)

    act(page, "Fork")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Fork of: RUN echo")
    expect(status(page)).to_have_text("Ready")
    act(page, "Close")
    press(page, "Close it")
    expect(page.get_by_label(NEXT)).to_be_hidden()
    act(page, "Remove")
    press(page, "Remove it")
    expect(page.locator("a.row")).to_have_count(1)
    assert first.ids("/v1/sessions") == [session]


@in_both_browsers
def test_a_reply_outlasts_a_reload_and_a_cancel_and_the_queue_can_be_changed_meanwhile(admin, visit):
    session = admin.start_session("STALL Half of a reply, née 半")
    page = visit(admin.token, f"/sessions/{session}")
    expect(page.locator(".said")).to_have_text(["Half of a reply, née 半"])
    page.reload()
    expect(page.locator(".said")).to_have_text(["Half of a reply, née 半"])
    page.get_by_text("Thinking").click()
    expect(page.locator(".thought")).to_contain_text("Hm, so.")

    say(page, "SAY tpyo")
    press(page, "Edit")
    page.get_by_role("textbox", name="Prompt").fill("SAY mended")
    inspect(page, "session-editing")
    press(page, "Save")
    expect(page.locator(".queue li")).to_contain_text(["SAY mended"])
    press(page, "Cancel turn")
    expect(page.locator(".ending")).to_contain_text(["Cancelled", "Answered"])
    page.reload()
    expect(page.locator(".said")).to_have_text(["Half of a reply, née 半", "mended"])
    expect(page.locator(".prompt p").last).to_have_text("SAY mended")


def test_a_prompt_steers_the_turn_that_is_under_way(admin, visit):
    session = admin.start_session("RUN until [ -e /tmp/go ]; do echo waiting; sleep 1; done")
    page = visit(admin.token, f"/sessions/{session}")
    expect(page.locator(".call + .output")).to_contain_text("waiting")
    say(page, "First this", "Control+Enter")
    say(page, "SAY steered")
    press(page, "Steer now")
    expect(page.locator(".queue .badge")).to_have_text(["Steering", "Steering"])
    vm = admin.ok("GET", f"/v1/sessions/{session}")["vm"]
    admin.ok("POST", f"/v1/vms/{vm}/exec", {"argv": ["touch", "/tmp/go"]})
    expect(page.locator(".said")).to_have_text(["steered"])
    expect(page.get_by_text("Joined the turn")).to_have_count(2)
    assert admin.settle(session)["turns"] == 1


def test_a_failed_turn_is_retried_once_and_rewinds_mark_what_they_undo(admin, visit):
    session = admin.start_session("SAY one")
    page = visit(admin.token, f"/sessions/{session}")
    say(page, "FAIL now")
    expect(status(page)).to_have_text("Failed")
    expect(page.locator(".transcript .problem")).to_contain_text("told to fail")
    page.get_by_label("Model").select_option("openai/scripted")
    inspect(page, "session-failed")
    page.get_by_role("button", name="Retry with openai/scripted").dblclick()
    expect(page.locator(".ending")).to_have_count(3)
    assert [prompt["model"] for prompt in admin.prompts(session)][1:] == ["anthropic/scripted", "openai/scripted"]
    say(page, 'CALL ask {"question": "Which one?"}')
    expect(status(page)).to_have_text("Has a question")

    def rewind_to(turn):
        page.locator(".ending", has_text=f"Turn {turn}").get_by_role("button", name=re.compile("Re.* here")).click()
        press(page, "Rewind")
        expect(page.get_by_role("dialog")).to_have_count(0)

    badges = page.locator(".ending .badge")
    rewind_to(1)
    expect(badges).to_have_text(["Answered", "Undone", "Undone", "Undone"])
    expect(status(page)).to_have_text("Answered")
    say(page, "SAY five")
    expect(badges).to_have_count(5)
    rewind_to(4)
    expect(badges).to_have_text(["Answered", "Failed", "Answered", "Question", "Undone"])
    expect(status(page)).to_have_text("Has a question")
    act(page, "Undo rewind")
    expect(badges).to_have_text(["Answered", "Undone", "Undone", "Undone", "Answered"])
    page.reload()
    expect(page.locator(".undone .prompt")).to_have_count(3)
    inspect(page, "session-rewound")


@in_both_browsers
def test_a_draft_comes_back_whole_and_only_for_its_author(admin, visit):
    assert rewarm("image", "build", os.path.expanduser("~/app"), "--name", "other").returncode == 0
    author = admin.member("author")
    page = visit(author.token)
    page.get_by_label("Repository", exact=True).select_option("other")
    page.get_by_label("Model").select_option(label="Another model…")
    page.get_by_label("Provider and name").fill("scripted")
    press(page, "Use it")
    expect(page.get_by_role("alert")).to_contain_text("Put the provider before the model's name: anthropic/scripted")
    press(page, "Cancel")
    expect(page.get_by_label("Model")).to_have_value("anthropic/scripted")
    page.get_by_label("Model").select_option("openai/scripted")
    page.get_by_label(NEW).fill("Like these")

    with page.expect_file_chooser() as chooser:
        press(page, "Attach pictures")
    chooser.value.set_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"text"})
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not a picture")
    attach(page, "huge.png", png(3000, 1500))
    for event, width in [("paste", 10), ("drop", 20), ("drop", 30), ("drop", 40)]:
        page.get_by_label(NEW).evaluate(HAND_OVER, [event, base64.b64encode(png(width, 10)).decode()])
    expect(page.get_by_role("alert")).to_contain_text("up to 4 pictures")
    press(page, "Remove picture 4")
    inspect(page, "composer-pictures")

    page.reload()
    expect(page.get_by_label(NEW)).to_have_value("Like these")
    expect(page.get_by_label("Repository", exact=True)).to_have_value("other")
    expect(page.locator(".attachments canvas")).to_have_count(3)
    page.get_by_role("button", name="Start").dblclick()
    expect(page.locator(".prompt img")).to_have_count(3)
    [session] = author.ids("/v1/sessions")
    settled = author.settle(session)
    assert (settled["image"], settled["model"], settled["outcome"]) == ("other@1", "openai/scripted", "answered")
    widths = page.locator(".prompt img").evaluate_all("(all) => all.map((each) => each.naturalWidth)")
    assert 1000 < widths[0] <= 2000 and widths[1:] == [10, 20]

    page.keyboard.type("gs")
    expect(page.locator(".attachments")).to_have_count(0)
    page.get_by_label(NEW).fill("Private words")
    attach(page, "private.png", png(10, 10))
    page.locator(".attachments").wait_for()
    sign_out(page)
    sign_in(page, admin.member("next").token)
    expect(page.get_by_label(NEW)).to_have_value("")
    expect(page.locator(".attachments")).to_have_count(0)


def test_the_list_is_searched_and_filtered_by_its_address_and_tells_of_turns_that_end(admin, visit):
    own = admin.start_session("Mend the Café, 100%")
    admin.settle(own)
    others = admin.member("other").start_session("FAIL at 1000 登录")
    admin.settle(others)
    page = visit(admin.token)
    page.add_init_script(RECORD_NOTIFICATIONS)
    page.reload()
    rows = page.locator("a.row strong")
    expect(rows).to_contain_text(["FAIL", "Mend"])
    inspect(page, "sessions-list")
    page.get_by_role("searchbox").fill("cafe %")
    expect(rows).to_contain_text(["Mend"])
    expect(rows).to_have_count(1)
    page.get_by_label("State").select_option("Failed")
    expect(page.get_by_text("No session matches")).to_be_visible()
    page.get_by_role("searchbox").fill("登")
    page.get_by_label("Person").select_option("other")
    page.get_by_label("Of the repository").select_option(label="app")
    rows.click()
    expect(status(page)).to_have_text("Failed")
    page.go_back()
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("登")
    expect(rows).to_have_text(["FAIL at 1000 登录"])

    def listed(*arguments):
        return [session["id"] for session in json.loads(rewarm("--json", "session", "ls", *arguments).stdout)]

    assert listed("CAFE", "--repository", "app", "--state", "idle") == [own]
    assert listed("--person", "other", "--state", "failed") == [others]
    assert listed("nowhere") == []

    press(page, "Notify me")
    page.keyboard.type("gi")
    admin.ok("POST", f"/v1/sessions/{others}/prompts", {"text": "FAIL again", "user": "other"})
    admin.settle(others)
    admin.ok("POST", f"/v1/sessions/{own}/prompts", {"text": 'CALL ask {"question": "Which one?"}'})
    expect(page).to_have_title("(1) Images · rewarm")
    assert page.evaluate("told.map(({ title, body }) => [title, body])") == [
        ["Question: Mend the Café, 100%", "Which one?"]
    ]
    page.evaluate("told[0].onclick()")
    expect(page).to_have_title("Mend the Café, 100% · rewarm")
    page.keyboard.type("gs")
    expect(rows).to_contain_text(["Mend", "FAIL"])


def test_a_dropped_connection_loses_and_repeats_no_event(admin, visit):
    page, session, sockets, is_down = visit(admin.token), admin.start_session("SAY one"), [], False

    def route(socket):
        sockets.append(socket)
        if not is_down:
            socket.connect_to_server()

    page.route_web_socket(re.compile("watch"), route)
    page.goto(f"{URL}/#/sessions/{session}")
    page.reload()
    expect(page.locator(".ending")).to_have_count(1)
    is_down, attempts = True, len(sockets)
    sockets[-1].close()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    admin.ok("POST", f"/v1/sessions/{session}/prompts", {"text": "SAY two"})
    admin.settle(session)
    expect(page.locator(".said p")).to_have_text(["one"])
    while len(sockets) < attempts + 1:
        page.wait_for_timeout(100)
    is_down = False
    sockets[-1].close()
    expect(page.locator(".said p")).to_have_text(["one", "two"])
    expect(page.get_by_text("Reconnecting")).to_have_count(0)


def test_a_model_without_its_provider_gets_a_sentence(admin):
    sentence = "the model `gpt-5` needs its provider before its name: write anthropic/NAME, or openai/NAME"
    refused = admin.post("/v1/sessions", json={"subject": {"image": "app"}, "text": "Go", "model": "gpt-5"}).json()
    assert refused == {"code": "bad_model", "message": sentence + " for OpenAI and compatible servers"}
    assert sentence in rewarm("session", "new", "app", "Go", "--model", "gpt-5").stderr


def test_the_command_line_sends_a_picture_edits_a_prompt_and_retries(admin, tmp_path):
    (tmp_path / "a.png").write_bytes(png(10, 10))
    first = ["session", "new", "app", "STALL Half of it", "--picture", tmp_path / "a.png"]
    session = rewarm(*first).stdout.strip()
    assert "no turn to try again" in rewarm("session", "retry", session).stderr
    assert rewarm("session", "prompt", session, "SAY tpyo").returncode == 0
    assert rewarm("session", "edit", session, "SAY mended").returncode == 0
    assert rewarm("session", "withdraw", session).returncode == 0
    assert rewarm("session", "cancel", session).returncode == 0
    assert rewarm("session", "retry", session, "--model", "openai/scripted").returncode == 0
    asked, _, again = admin.prompts(session)
    assert (again["text"], again["pictures"], again["model"]) == (asked["text"], asked["pictures"], "openai/scripted")
    assert len(asked["pictures"]) == 1
    rewarm("session", "cancel", session)
    assert "now reads:\n    SAY mended" in rewarm("session", "watch", session).stdout
