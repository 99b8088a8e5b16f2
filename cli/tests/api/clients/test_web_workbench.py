"""The tabs beside a session, and Markdown."""

import itertools
import json
import re
import subprocess

import httpx
import pytest
from browsers import PHONE, in_both_browsers, inspect, press, screenshot
from conftest import MODEL, URL, eventually, write_config
from playwright.sync_api import expect
from websockets.sync.client import connect

HOSTILE = "<img src=x onerror=alert(1)><b id=bold>[a](javascript:alert(1))"
WIDE = {"viewport": {"width": 1500, "height": 850}}
COMPOSER = "Add to the conversation"
COMMAND_NUMBERS = itertools.count(1000)

REPLY = f"""# Plan
| Step | Cost |
|---|--:|
| `a` \\| b | 12 &amp; &copy; |

1. One
2. Two
3. Three
   1. Inner
   2. Inner again
4. Four

- [x] done
- [ ] open

```python
def answer():
    return "{HOSTILE}"
```
{HOSTILE} ![chart]({URL}/chart.png) [a file](src/main.rs) https://example.com/a_b.
"""

EDITS = rf"""mkdir 'plan b'; seq 9 >'plan b/notes.txt'; mv web.py 'moved "web".py'; rm agent/__main__.py
    chmod +x rewarm.toml; echo '{HOSTILE}' >café.txt; printf '\0\1' >"$(printf 'a\tb.bin')"; seq 30000 >long; seq 600000 >huge"""

CURSES_PROGRAM = """import contextlib, curses
def main(window):
    curses.mousemask(curses.ALL_MOUSE_EVENTS)
    said = "started"
    while said != "q":
        window.erase()
        window.box()
        window.addstr(1, 2, f"{said} in {window.getmaxyx()[1]} columns")
        with contextlib.suppress(curses.error):
            key = window.getkey()
            said = "click at %d,%d" % curses.getmouse()[1:3] if key == "KEY_MOUSE" else key
curses.wrapper(main)"""


class Session:
    def __init__(self, admin):
        write_config(MODEL)
        self.admin = admin
        self.member = admin.member("working")
        self.id = self.member.start_session()
        self.route = f"/v1/sessions/{self.id}"
        self.vm = f"/v1/vms/{self.member.settle(self.id)['vm']}"

    def run(self, script):
        done = self.admin.ok("POST", self.vm + "/exec", {"argv": ["sh", "-ec", script]})
        assert done["status"] == 0, done["stderr"]
        return done["stdout"]

    def open(self, visit, **options):
        return visit(self.member.token, f"/sessions/{self.id}", **(WIDE | options))


@pytest.fixture(scope="module")
def session(admin):
    session = Session(admin)
    yield session
    admin.ok("DELETE", session.route)


def open_terminal(session, visit, **options):
    page = session.open(visit, **options)
    press(page, "Terminal", "tab")
    # These keys come before the shell does, and perhaps before xterm.js.
    page.keyboard.type("PS1='ready> '; clear\n")
    expect(screen(page)).to_have_text("ready>")
    return page


def screen(page):
    return page.locator(".xterm-rows")


def rows(page):
    return [row.replace("\xa0", " ").rstrip() for row in page.locator(".xterm-rows > div").all_text_contents()]


def enter(page, command):
    """Runs a command on a clear screen, and returns the screen's rows once it has ended."""
    number = next(COMMAND_NUMBERS)
    page.keyboard.type(f"clear; {command}; echo end$(({number}))\n")
    expect(screen(page)).to_contain_text(f"end{number}")
    shown = rows(page)
    return shown[: shown.index(f"end{number}")]


def clear(page):
    page.keyboard.type("clear\n")
    expect(screen(page)).to_have_text("ready>")


@in_both_browsers
def test_copying_and_pasting_keep_every_key_in_the_shell(session, visit):
    page = open_terminal(session, visit)
    enter(page, "echo copied$((1 + 1))")
    box = screen(page).bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 6)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 6, steps=3)
    page.mouse.up()
    page.keyboard.press("Control+c")
    page.keyboard.type("ls /tmp -d | tr a-z A-Z; echo ")
    page.keyboard.press("Control+v")
    page.keyboard.type("-pasted | rev\n")
    expect(screen(page)).to_contain_text("/TMP")
    expect(screen(page)).to_contain_text("detsap-2deipoc")

    # The terminal's margin is part of it, and a guest's request to write the clipboard is ignored.
    page.mouse.click(box["x"] - 4, box["y"] - 4)
    clear(page)
    enter(page, r"printf '\033]52;c;c3RvbGVu\a'")
    page.keyboard.press("Control+Shift+v")
    expect(screen(page)).to_contain_text("ready> copied2")
    page.keyboard.press("Shift+Insert")
    expect(screen(page)).to_contain_text("ready> copied2copied2")
    # With nothing selected, Ctrl+C interrupts.
    page.keyboard.press("Control+c")
    expect(screen(page)).to_contain_text("copied2^C")
    expect(page.get_by_label(COMPOSER)).to_have_value("")
    assert len(session.member.prompts(session.id)) == 1

    press(page, "Media", "tab")
    press(page, "Terminal", "tab")
    clear(page)
    page.keyboard.press("Shift+Escape")
    expect(page.get_by_role("tab", name="Terminal")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.type("exit\n")
    press(page, "Open another")
    assert enter(page, "echo $TERM") == ["xterm-256color"]


def test_every_line_of_a_long_output_is_kept_and_a_flood_can_be_interrupted(session, visit):
    page = open_terminal(session, visit, viewport={"width": 1100, "height": 4000})
    enter(page, "seq 5000")
    seen = set(rows(page))
    while "1" not in seen:
        top = rows(page)[0]
        page.keyboard.press("Shift+PageUp")
        eventually(lambda top=top: rows(page)[0] != top)
        seen.update(rows(page))
    assert {str(number) for number in range(1, 5001)} <= seen

    page.set_viewport_size(WIDE["viewport"])
    clear(page)
    page.keyboard.type("yes flood\n")
    expect(screen(page)).to_contain_text("floodfloodflood")
    page.keyboard.press("Control+c")
    clear(page)
    # xterm.js would repeat each of these two thousand million times.
    assert enter(page, r"printf '\033[2147483647%s' L M S T I Z; printf 'x\033[2147483647b\n'") == ["x"]


def test_the_guest_waits_for_a_client_that_wants_no_more(session):
    headers = {"Authorization": f"Bearer {session.member.token}"}
    with connect(URL.replace("http", "ws") + session.route + "/terminal", additional_headers=headers) as socket:

        def take(until):
            received = 0
            while received < until:
                message = socket.recv()
                received += len(message) - 1 if isinstance(message, bytes) else 0
            return received

        socket.send('{"rows": 24, "columns": 80}')
        socket.send('{"type": "output_wanted", "until": 100000}')
        assert "input_wanted" in socket.recv()
        socket.send(b"yes\n")
        assert take(100_000) < 100_000 + 32 * 1024
        with pytest.raises(TimeoutError):
            socket.recv(timeout=3)
        socket.send('{"type": "output_wanted", "until": 300000}')
        take(100_000)


@in_both_browsers
def test_a_full_screen_program_gets_its_box_colours_keys_mouse_and_size(session, visit):
    assert session.admin.put(session.vm + "/files?path=/tmp/box.py", content=CURSES_PROGRAM).is_success
    page = open_terminal(session, visit)
    page.keyboard.type("python3 /tmp/box.py\n")
    expect(screen(page)).to_contain_text("│ started in")
    assert re.fullmatch("┌─+┐", rows(page)[0])
    page.keyboard.press("F5")
    expect(screen(page)).to_contain_text("KEY_F(5)")
    box = screen(page).bounding_box()
    page.mouse.click(box["x"] + 2, box["y"] + 2)
    expect(screen(page)).to_contain_text("click at 0,0")
    before = len(rows(page)[0])
    page.set_viewport_size({"width": 1200, "height": 700})
    eventually(lambda: len(rows(page)[0]) < before and f"in {len(rows(page)[0])} columns" in rows(page)[1])
    screenshot(page, "terminal-curses")

    page.keyboard.type("q")
    expect(screen(page)).to_contain_text("ready>")
    link = rf"\033]8;;{URL}/health\033\\\\link\033]8;;\033\\\\"
    enter(page, rf'''printf "{link} \033[31m<i>red\033[38;2;250;200;100m true \303\251\033[m\n"''')
    expect(screen(page).get_by_text("<i>red")).to_have_css("color", "rgb(240, 113, 113)")
    expect(screen(page).get_by_text("true é")).to_have_css("color", "rgb(250, 200, 100)")
    box = screen(page).bounding_box()
    page.mouse.move(box["x"] + 12, box["y"] + 6, steps=3)
    expect(page.get_by_title(f"Ctrl+click opens {URL}/health")).to_be_visible()
    page.mouse.click(box["x"] + 12, box["y"] + 6)
    inspect(page, "terminal")
    assert len(page.context.pages) == 1


def test_changed_files_have_true_names_and_labels_and_a_line_can_be_commented_on(session, visit):
    session.run(EDITS)
    page = session.open(visit)
    heads = [
        "a\tb.binNewBinary",
        re.compile(r"agent/__main__.pyDeleted\+0 −\d+"),
        "café.txtNew+1 −0",
        "hugeNew+600,000 −0",
        "longNew+30,000 −0",
        'web.py → moved "web".pyRenamed',
        "plan b/notes.txtNew+9 −0",
        "rewarm.tomlMade executable",
    ]
    expect(page.locator(".changes-file summary")).to_have_text(heads)

    def file(name):
        return page.locator(".changes-file", has=page.locator("summary", has_text=name))

    expect(file("café.txt").locator(".added")).to_have_text(HOSTILE)
    expect(file("huge")).to_contain_text("too large to show")
    file("long").locator("summary").click()
    expect(file("long").locator(".changes-line")).to_have_count(2000)
    file("long").locator("summary").click()

    page.get_by_label(COMPOSER).fill("First this.")
    file("notes.txt").get_by_label("Comment on line 1", exact=True).focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.keyboard.type("Spell /this/ out")
    inspect(page, "changes-comment")
    page.reload()
    page.get_by_label("About line 2").press("Enter")
    expect(page.get_by_label(COMPOSER)).to_have_value(
        re.compile(r"First this\.\s+In `plan b/notes.txt`, line 2:\n> 2\n\nSpell /this/ out")
    )

    with page.expect_download() as download:
        press(page, "Download")
    listed = subprocess.check_output(["git", "apply", "--numstat", download.value.path()], cwd="/")
    assert len(listed.splitlines()) == len(heads)

    phone = session.open(visit, color_scheme="dark", **PHONE)
    press(phone, "Changes", "tab")
    phone.get_by_label("Comment on removed line 3", exact=True).click()
    phone.keyboard.type("Keep it")
    inspect(phone, "changes-phone")
    press(phone, "Add to the prompt")
    expect(phone.get_by_label(COMPOSER)).to_be_visible()
    expect(phone.get_by_label(COMPOSER)).to_have_value(re.compile("removed line 3:"))


def test_a_preview_offers_the_ports_that_listen_and_says_when_one_does_not(session, visit):
    page = session.open(visit)
    press(page, "VS Code", "tab")
    expect(page.get_by_text("This image has no code-server")).to_be_visible()
    press(page, "Preview", "tab")
    page.get_by_label("Port", exact=True).fill("3000")
    press(page, "Open")
    expect(page.get_by_text("Nothing listens on port 3000")).to_be_visible()
    inspect(page, "preview-closed")
    press(page, "Open port 8000")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("localhost")
    assert "rewarm_" not in page.frames[1].content() + page.frames[1].evaluate("document.cookie")
    post = "url => fetch(url, { method: 'POST', mode: 'no-cors', credentials: 'include' }).catch(String)"
    page.frames[1].evaluate(post, f"{URL}{session.route}/close")
    assert session.member.settle(session.id)["state"] == "idle"

    link = session.member.ok("POST", session.route + "/previews", {"port": 3000})
    page.goto(link["origin"])
    expect(page.locator("body")).to_contain_text("link is missing, has expired or was revoked")
    page.goto(link["url"])
    expect(page.locator("body")).to_have_text("Nothing listens on port 3000 in this VM. Port 8000 is listening.")
    headers = {"Host": link["origin"].split("//")[1], "E2B-Traffic-Access-Token": link["token"]}
    assert httpx.get(URL, headers=headers, timeout=300).json()["code"] == "port_closed"


def reply_with(page, text):
    """Shows `text` as the model's reply, which the scripted model can only give on one line."""

    def route(socket):
        server = socket.connect_to_server()
        server.on_message(lambda message: socket.send(message.replace('"Done."', json.dumps(text))))

    page.route_web_socket(re.compile("/watch"), route)
    page.reload()
    return page.locator(".markdown").last


def test_a_reply_is_shown_as_the_model_wrote_it_and_fetches_nothing(session, visit):
    page = session.open(visit)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    reply = reply_with(page, REPLY)
    expect(reply.get_by_role("cell")).to_have_text(["a | b", "12 & ©"])
    expect(reply.get_by_role("cell").last).to_have_css("text-align", "right")
    expect(reply.locator("> ol > li")).to_have_text(["One", "Two", "ThreeInnerInner again", "Four"])
    assert [box.is_checked() for box in reply.get_by_role("checkbox").all()] == [True, False]
    expect(reply.locator(".hljs-keyword")).to_have_text(["def", "return"])
    expect(reply.locator("pre")).to_contain_text(HOSTILE)
    expect(reply.locator("> p")).to_contain_text(f"{HOSTILE} chart a file")
    links = [link.get_attribute("href") for link in reply.get_by_role("link").all()]
    assert links == [f"{URL}/chart.png", "https://example.com/a_b"]
    assert reply.locator("img, #bold").count() == 0 and f"{URL}/chart.png" not in fetched
    inspect(page, "markdown")


def test_no_reply_hangs_the_page_or_loses_its_end(session, visit):
    slow_code = "```ts\n" + "a" * 49_000 + "\n```\n"
    page = session.open(visit, **PHONE)
    for text in [">" * 5000, "[" * 150_000, "*a " * 9000 + "b" + " a*" * 9000, "a\n" * 150_000, slow_code]:
        reply = reply_with(page, text + "\n\n```py\npass\n```\nthe end")
        expect(reply).to_contain_text("the end")
    # The block after the slow one still gets its colours.
    expect(reply.locator(".hljs-keyword")).to_have_text("pass")


def test_the_tabs_say_what_became_of_a_vm_that_was_paused_or_ended(admin, visit):
    session = Session(admin)
    page = open_terminal(session, visit, color_scheme="dark", **PHONE)
    page.keyboard.type("echo asleep$((1 + 1)); sleep 999\n")
    expect(screen(page)).to_contain_text("asleep2")
    press(page, "Ctrl+C")
    clear(page)
    inspect(page, "terminal-phone")

    admin.ok("POST", session.vm + "/pause")
    expect(page.get_by_role("alert")).to_contain_text("because its VM was paused")
    page.keyboard.type("ls /tmp\n")
    press(page, "Open another")
    assert enter(page, "echo again") == ["again"]

    admin.ok("DELETE", session.vm)
    press(page, "Open another")
    expect(page.get_by_role("alert")).to_contain_text("It gets a new one with its next turn")
    expect(page.get_by_role("button", name="Open another")).to_have_count(0)
    press(page, "Preview", "tab")
    expect(page.get_by_role("tabpanel", name="Preview")).to_contain_text("It gets a new one with its next turn")
    assert len(session.member.prompts(session.id)) == 1
    session.member.ok("POST", session.route + "/prompts", {"text": "RUN seq 1 >NEW"})
    press(page, "Terminal", "tab")
    press(page, "Open another")
    assert enter(page, "echo anew") == ["anew"]

    # A closed session's changes are read from its snapshot, and nobody can comment on them.
    session.member.settle(session.id)
    session.member.ok("POST", session.route + "/close")
    page.reload()
    press(page, "Changes", "tab")
    press(page, "Show the changes")
    expect(page.locator(".changes-file")).to_have_text("NEWNew+1 −0@@ -0,0 +1 @@1")
    expect(page.get_by_label("Comment on")).to_have_count(0)
    admin.ok("DELETE", session.route)
