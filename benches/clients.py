"""Measures the web app's and the webhooks' figures in docs/performance.md. Run it on an otherwise idle host."""

import argparse
import contextlib
import hashlib
import hmac
import http.client
import json
import os
import queue
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from daemon import Daemon, report
from playwright.sync_api import BrowserContext, Page, sync_playwright
from websockets.sync.client import connect

SETTINGS = """sessions.model = 'openai/scripted'
[automations.alerts]
trigger = { kind = 'sentry', secret_file = 'secret' }
image = 'app'
user = 'triage'
prompt = '{{ title }}'
"""

# Calls `done` with the time of the first frame after the transcript's end holds `text`.
WHEN_SHOWN = """(text, done) => new MutationObserver((_, observer) => {
    const parts = [...(document.querySelector('.transcript-content')?.children ?? [])];
    if (!parts.slice(-3).some((part) => part.textContent.includes(text))) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => done(performance.timeOrigin + performance.now())));
}).observe(document, { childList: true, characterData: true, subtree: true })"""

SCROLL = """async () => {
    const [list, frames] = [document.querySelector('.transcript'), []];
    for (let last = await new Promise(requestAnimationFrame); frames.length < 600; list.scrollTop -= 100) {
        const now = await new Promise(requestAnimationFrame);
        frames.push((now - last) / 1000);
        last = now;
    }
    return frames;
}"""

# Resolves to the seconds from the next key until the frame after the terminal's rows have changed.
NEXT_ECHO = """() => void (window.echo = new Promise((done) => addEventListener('keydown', ({ timeStamp }) => {
    const rows = document.querySelector('.xterm-rows');
    const before = rows.textContent.trim();
    new MutationObserver((_, observer) => {
        if (rows.textContent.trim() === before) return;
        observer.disconnect();
        setTimeout(() => done((performance.now() - timeStamp) / 1000));
    }).observe(rows, { childList: true, characterData: true, subtree: true });
}, { capture: true, once: true })))"""

KEYS = 200
IDLE_SECONDS = 60
IDLE_PAGES = ["sessions", "images", "secrets", "automations", "memories", "vms", "people", "hosts", "audit", "overview"]

REPLIES: queue.Queue[dict[str, Any]] = queue.Queue()


class Model(BaseHTTPRequestHandler):
    """It gives the next of `REPLIES`."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        chunk = {"choices": [{"index": 0, "delta": REPLIES.get(), "finish_reason": "stop"}]}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def calls(text: str, tools: list[tuple[str, Any]]) -> dict[str, Any]:
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in tools]
    return {
        "content": text,
        "tool_calls": [{"index": at, "id": f"call{at}", "function": each} for at, each in enumerate(functions)],
    }


def settle(daemon: Daemon, session: str) -> None:
    while daemon.rewarm("session", "show", session)["state"] == "working":
        time.sleep(0.5)


def webhooks(daemon: Daemon) -> None:
    connection, times = http.client.HTTPConnection(daemon.url.removeprefix("http://")), []
    REPLIES.put({"content": "Done."})
    for count in range(1000):
        event = {"event_id": count, "issue_id": os.getpid(), "title": "KeyError", "extra": "x" * 10_000}
        body = json.dumps({"action": "triggered", "data": {"event": event}}).encode()
        headers = {
            "Sentry-Hook-Signature": hmac.new(b"secret", body, hashlib.sha256).hexdigest(),
            "Sentry-Hook-Timestamp": f"{time.time():.0f}",
        }
        start = time.perf_counter()
        connection.request("POST", "/hooks/automations/alerts", body, headers)
        answer = connection.getresponse()
        answer.read()
        times.append(time.perf_counter() - start)
        if answer.status != 202:
            raise RuntimeError(answer.status)
    report("a signed webhook of 10 kB is durable and acknowledged, in a storm", times)
    while (
        not daemon.rewarm("automation", "deliveries")[0]["outcome"]
        or daemon.rewarm("automation", "runs")[0]["state"] != "done"
    ):
        time.sleep(0.5)
    [run, *_], sessions = daemon.rewarm("automation", "runs"), daemon.rewarm("session", "list")
    print(
        f"{run['occurrences']} alerts in its run; {len(sessions)} session; the slowest took {max(times) * 1000:.1f} ms"
    )


def long_session(daemon: Daemon, page: Page) -> str:
    for step in range(98):
        text = f"Step {step}: the **cache** in `store.py` is next.\n\n- read it\n- test it"
        REPLIES.put(calls(text, [("plan", {"steps": [{"text": f"Step {step}.{at}"}]}) for at in range(101)]))
    REPLIES.put({"content": "The very end."})
    session = daemon.rewarm("session", "new", "app", "A long one", "--user", "bench")["id"]
    settle(daemon, session)
    print(f"The session has {len(daemon.rewarm('session', 'events', session))} events")

    page.add_init_script(f"window.opened = new Promise((done) => ({WHEN_SHOWN})('The very end.', done))")
    times = []
    for _ in range(20):
        page.goto("about:blank")
        page.goto(f"{daemon.url}/#/sessions/{session}")
        times.append(page.evaluate("async () => (await opened - performance.timeOrigin) / 1000"))
        time.sleep(1.5)
    report("loading the page until its last event is painted", times)
    report("a frame, scrolling back through it at 100 pixels a frame", page.evaluate(SCROLL))

    page.reload()
    daemon.rewarm("session", "prompt", session, "Go on", "--user", "bench")
    time.sleep(5)
    times = []
    for count in range(100):
        page.evaluate(f"void (window.shown = new Promise((done) => ({WHEN_SHOWN})('News {count}.', done)))")
        start = time.time()
        REPLIES.put(calls(f"News {count}.", [("plan", {"steps": [{"text": "A step"}]})]))
        times.append(page.evaluate("shown") / 1000 - start)
        time.sleep(0.3)
    report("from the model's reply until that open page has painted it", times)
    REPLIES.put({"content": "Done."})
    settle(daemon, session)
    return str(session)


def sign_in(page: Page, url: str, token: str) -> None:
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_role("navigation").wait_for()


def echoes(daemon: Daemon, page: Page, session: str) -> None:
    """Types each key into the page's terminal, and then into one that has no page. The difference is the page's."""
    page.get_by_role("tab", name="Terminal").click()
    page.locator(".xterm-rows", has_text="$").or_(page.locator(".xterm-rows", has_text="#")).wait_for()
    address = f"{daemon.url.replace('http', 'ws')}/v1/sessions/{session}/terminal"
    with connect(address, additional_headers={"Authorization": f"Bearer {daemon.token}"}) as bare:

        def drain(quiet_seconds: float) -> None:
            with contextlib.suppress(TimeoutError):
                while True:
                    bare.recv(timeout=quiet_seconds)

        bare.send(json.dumps({"rows": 24, "columns": 400}))
        bare.send(json.dumps({"type": "output_wanted", "until": 1 << 30}))
        while not isinstance(bare.recv(), bytes):
            pass
        drain(3)
        in_page, without_page = [], []
        for _ in range(KEYS):
            page.evaluate(NEXT_ECHO)
            page.keyboard.press("x")
            in_page.append(page.evaluate("echo"))
            time.sleep(0.1)

            start = time.perf_counter()
            bare.send(b"x")
            while not isinstance(bare.recv(), bytes):
                pass
            without_page.append(time.perf_counter() - start)
            drain(0.1)
    report("a key in the terminal, until its echo is painted", in_page)
    report("the same on the terminal's WebSocket alone, which is mostly the guest", without_page)
    added = statistics.median(in_page) - statistics.median(without_page)
    print(f"The page adds {added * 1000:.1f} ms to the median echo")


def idle_pages(daemon: Daemon, context: BrowserContext, session: str) -> None:
    requests: list[str] = []
    paths = [*IDLE_PAGES, "images/app", f"sessions/{session}"]
    for path in paths:
        tab = context.new_page()
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("websocket", lambda socket: requests.append(socket.url))
        tab.goto(f"{daemon.url}/#/{path}")
        tab.get_by_role("heading", level=1).wait_for()
    tab.wait_for_timeout(10_000)
    loading = len(requests)
    tab.wait_for_timeout(IDLE_SECONDS * 1000)
    idle = requests[loading:]
    print(f"{len(paths)} pages made {loading} requests to load, and {len(idle)} in {IDLE_SECONDS} idle seconds", *idle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewarm", required=True, help="the binary to measure")
    parser.add_argument("--work", required=True, type=Path, help="a folder for the image, which a later run reuses")
    arguments = parser.parse_args()
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{model.server_port}/v1", OPENAI_API_KEY="scripted")
    daemon = Daemon(arguments.rewarm, arguments.work.resolve() / "clients")
    try:
        daemon.rewarm("image", "build", str(daemon.copy_example("redis-counter")), "--name", "app")
        (daemon.data / "secret").write_text("secret")
        daemon.configure(SETTINGS)
        os.sync()
        print("| ms | n | p50 | p90 | p99 |\n|---|---|---|---|---|")
        webhooks(daemon)
        with (
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path="/usr/bin/chromium", args=["--disable-gpu"]) as browser,
        ):
            page = browser.new_page()
            sign_in(page, daemon.url, daemon.token)
            session = long_session(daemon, page)
            echoes(daemon, page, session)
            page.close()

            admins = browser.new_context()
            sign_in(admins.new_page(), daemon.url, daemon.rewarm("token", "create", "--admin")["token"])
            idle_pages(daemon, admins, session)
    finally:
        for session in daemon.rewarm("session", "list"):
            daemon.rewarm("session", "rm", session["id"])
        daemon.rewarm("shutdown", "--force")


if __name__ == "__main__":
    main()
