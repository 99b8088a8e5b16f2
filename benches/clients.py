"""Measures the web app's and the webhooks' figures in docs/performance.md. Run it on an otherwise idle host."""

import argparse
import hashlib
import hmac
import http.client
import json
import os
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from daemon import Daemon, report
from playwright.sync_api import Page, sync_playwright

SETTINGS = """sessions.model = 'openai/scripted'
[automations.alerts]
trigger = { kind = 'sentry', secret_file = 'secret' }
image = 'app'
user = 'triage'
prompt = '{{ title }}'
"""

# Calls `done` with the time of the first frame after the transcript's end holds `text`.
WHEN_SHOWN = """(text, done) => new MutationObserver((_, observer) => {
    const last = document.querySelector('.part:last-child');
    if (![last, last?.previousSibling].some((part) => part?.textContent.includes(text))) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => done(performance.timeOrigin + performance.now())));
}).observe(document, { childList: true, subtree: true })"""

SCROLL = """async () => {
    const [list, frames] = [document.querySelector('.transcript'), []];
    for (let last = await new Promise(requestAnimationFrame); frames.length < 600; list.scrollTop -= 100) {
        const now = await new Promise(requestAnimationFrame);
        frames.push((now - last) / 1000);
        last = now;
    }
    return frames;
}"""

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


def pages(daemon: Daemon, page: Page) -> None:
    for step in range(98):
        text = f"Step {step}: the **cache** in `store.py` is next.\n\n- read it\n- test it"
        REPLIES.put(calls(text, [("plan", {"steps": [{"text": f"Step {step}.{at}"}]}) for at in range(101)]))
    REPLIES.put({"content": "The very end."})
    session = daemon.rewarm("session", "new", "app", "A long one", "--user", "bench")["id"]
    settle(daemon, session)
    print(f"The session has {len(daemon.rewarm('session', 'events', session))} events")

    page.goto(daemon.url)
    page.get_by_label("Token").fill(daemon.token)
    page.keyboard.press("Enter")
    page.get_by_role("navigation").wait_for()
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
            pages(daemon, browser.new_page())
    finally:
        for session in daemon.rewarm("session", "list"):
            daemon.rewarm("session", "rm", session["id"])
        daemon.rewarm("shutdown", "--force")


if __name__ == "__main__":
    main()
