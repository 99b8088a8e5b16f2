"""A mock of Slack. Its events are signed by Slack's own SDK."""

import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx
from conftest import CONFIG, URL, eventually
from slack_sdk.signature import SignatureVerifier

STAMPS = (f"{time.time():.0f}.{count:06}" for count in itertools.count())


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack, method = self.server, self.path.rsplit("/", 1)[1]
        fields = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        answer = {"ok": True, "ts": next(STAMPS)} | slack.answers.get(method, {})
        if self.headers["Authorization"] != "Bearer xoxb-test":
            answer = {"ok": False, "error": "invalid_auth"}
        if answer["ok"]:
            slack.calls.append(fields | {"method": method})
        slack.requests += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


class Slack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.answers, self.requests = [], {}, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()
        (CONFIG.parent / "slack.secret").write_text("signing\n")
        (CONFIG.parent / "slack.token").write_text("xoxb-test\n")
        self.settings = f"""[slack]
            signing_secret_file = 'slack.secret'
            token_file = 'slack.token'
            api_url = 'http://127.0.0.1:{self.server_port}/api/'
            users = {{ U1 = 'first', U2 = 'second' }}
            channels = {{ CAPP = 'app' }}
        """

    def send(self, payload, secret="signing", age=0):
        body, stamp = json.dumps(payload), str(int(time.time() - age))
        signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
        return httpx.post(
            URL + "/hooks/slack",
            content=body,
            headers={"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature},
        )

    def say(self, text, **fields):
        """As Slack does, it sends a mention as two events. Each is retried once."""
        event = {"text": text, "user": "U1", "channel": "CAPP", "ts": next(STAMPS)} | fields
        for kind in ["message", "app_mention"][: 1 + ("<@UBOT>" in text)] * 2:
            envelope = {
                "type": "event_callback",
                "event_id": f"Ev{kind}{event['ts']}",
                "api_app_id": "A1",
                "authorizations": [{"user_id": "UBOT"}],
            }
            assert self.send(envelope | {"event": event | {"type": kind}}).status_code == 200
        return event["ts"]

    def thread(self, ts, count):
        def posted():
            return [call["text"] for call in self.calls if call.get("thread_ts") == ts]

        eventually(lambda: len(posted()) >= count)
        return posted()
