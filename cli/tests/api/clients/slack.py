"""A mock of Slack. Slack's own SDK signs its webhooks, frames its socket's events and checks the blocks that it gets."""

import itertools
import json
import queue
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx
from conftest import CONFIG, URL, eventually
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

STAMPS = (f"{time.time():.0f}.{count:06}" for count in itertools.count())
# Slack may give fewer messages than were asked for.
PAGE = 3


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack, method = self.server, self.path.rsplit("/", 1)[1]
        fields = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        slack.requests += 1
        if seconds := slack.limits.pop(method, None):
            slack.limited_until = time.monotonic() + seconds
            return self.reply(429, b'{"ok": false, "error": "ratelimited"}', {"Retry-After": str(seconds)})
        answer = {"ok": True, "ts": next(STAMPS)} | slack.answer(method, fields) | slack.answers.get(method, {})
        token = "xapp-test" if method == "apps.connections.open" else "xoxb-test"
        if self.headers["Authorization"] != f"Bearer {token}":
            answer = {"ok": False, "error": "invalid_auth"}
        if answer["ok"]:
            slack.calls.append(fields | {"method": method, "time": time.monotonic()})
            if method == "chat.postMessage":
                slack.messages.append(fields | {"ts": answer["ts"], "user": "UBOT", "bot_id": "B1", "blocks": []})
        self.reply(200, json.dumps(answer).encode(), {"Content-Type": "application/json"})

    def do_GET(self):
        """A file. Without the right to it, the answer is the page for signing in."""
        self.server.downloads.append(self.path)
        content = self.server.files.get(self.path)
        if content is None or self.headers["Authorization"] != "Bearer xoxb-test":
            return self.reply(200, b"<html>Sign in</html>", {"Content-Type": "text/html"})
        self.reply(200, content, {})

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Slack(ThreadingHTTPServer):
    def __init__(self, socket_mode=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.answers, self.requests = [], {}, 0
        self.messages, self.files, self.downloads = [], {}, []
        self.limits, self.limited_until, self.refuses_blocks = {}, 0, False
        self.socket_mode, self.sockets, self.acknowledged = socket_mode, [], queue.Queue()
        self.socket_server = serve(self.hold_socket, "127.0.0.1", 0)
        for server in [self, self.socket_server]:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, secret in [("secret", "signing"), ("token", "xoxb-test"), ("app-token", "xapp-test")]:
            (CONFIG.parent / f"slack.{name}").write_text(secret + "\n")
        way_in = "app_token_file = 'slack.app-token'" if socket_mode else "signing_secret_file = 'slack.secret'"
        self.settings = f"""[slack]
            {way_in}
            token_file = 'slack.token'
            api_url = '{self.url}/api/'
            users = {{ U1 = 'first', U2 = 'second' }}
            channels = {{ CAPP = 'app' }}
        """

    def answer(self, method, fields):
        if method == "apps.connections.open":
            return {"url": f"ws://127.0.0.1:{self.socket_server.socket.getsockname()[1]}/link/?ticket=1"}
        if method == "conversations.replies":
            thread = [each for each in self.messages if fields["ts"] in [each["ts"], each.get("thread_ts")]]
            thread = [each for each in thread if each["ts"] <= fields["latest"]]
            end = int(fields.get("cursor", 0)) + PAGE
            cursor = str(end) if end < len(thread) else ""
            return {"messages": thread[end - PAGE : end], "response_metadata": {"next_cursor": cursor}}
        for block in Block.parse_all(json.loads(fields.get("blocks", "[]"))):
            block.validate_json()
        return {"ok": False, "error": "invalid_blocks"} if self.refuses_blocks and "blocks" in fields else {}

    def hold_socket(self, socket):
        socket.send(json.dumps({"type": "hello", "num_connections": 1}))
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            for text in socket:
                self.acknowledged.put(json.loads(text))

    def push(self, payload, socket=-1):
        """Sends an event by a socket, the newest by default, and waits until it is acknowledged."""
        request = SocketModeRequest("events_api", next(STAMPS), payload)
        eventually(lambda: self.sockets)[socket].send(json.dumps(request.to_dict()))
        assert self.acknowledged.get(timeout=180) == SocketModeResponse(request.envelope_id).to_dict()

    def send(self, payload, secret="signing", age=0):
        body, stamp = json.dumps(payload), str(int(time.time() - age))
        signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
        return httpx.post(
            URL + "/hooks/slack",
            content=body,
            headers={"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature},
        )

    def say(self, text, **fields):
        """As Slack does, it sends a mention as two events, of which one may lack the files. Each is retried once."""
        message = {"text": text, "user": "U1", "channel": "CAPP", "ts": next(STAMPS)} | fields
        self.messages.append(message)
        events = [message | {"type": "message"}]
        if "<@UBOT>" in text:
            mention = {name: value for name, value in message.items() if name not in ["files", "attachments"]}
            events.insert(0 if "files" in message else 1, mention | {"type": "app_mention"})
        for event in events * 2:
            payload = {
                "type": "event_callback",
                "event_id": f"Ev{event['type']}{event['ts']}",
                "api_app_id": "A1",
                "authorizations": [{"user_id": "UBOT"}],
                "event": event,
            }
            if self.socket_mode:
                self.push(payload)
            else:
                assert self.send(payload).status_code == 200
        return message["ts"]

    def file(self, name, mimetype, content):
        """Stores a file, and returns its object."""
        self.files[f"/files/{name}"] = content
        address = f"{self.url}/files/{name}"
        return {
            "id": f"F{name}",
            "name": name,
            "mimetype": mimetype,
            "size": len(content or ""),
            "url_private": address,
        }

    def posts(self, ts, count):
        def posted():
            return [call for call in self.calls if call.get("thread_ts") == ts]

        eventually(lambda: len(posted()) >= count)
        return posted()

    def thread(self, ts, count):
        return [post["text"] for post in self.posts(ts, count)]
