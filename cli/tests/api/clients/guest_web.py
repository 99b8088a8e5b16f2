"""Runs in the guest. It answers with what it was asked, and echoes one message on a WebSocket."""

import base64
import hashlib
import http.server
import json

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            return self.echo(key)
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        body = json.dumps({"path": self.path, "headers": dict(self.headers), "body": sent})
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("Set-Cookie", "own=1; Domain=localhost; Path=/")
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def echo(self, key):
        accept = base64.b64encode(hashlib.sha1((key + WEBSOCKET_GUID).encode()).digest())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept.decode())
        self.end_headers()
        kind, length, *mask = self.rfile.read(6)
        text = bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(length & 127)))
        self.wfile.write(bytes([kind, len(text)]) + text)
        self.close_connection = True


http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
