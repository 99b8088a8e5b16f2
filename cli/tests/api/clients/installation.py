"""A daemon on an empty data directory, with no token and no key, and a git server for it."""

import base64
import os
import re
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from conftest import Caller, eventually

# The scripted model's, which only `served.rs`'s own daemon has in its environment.
MODEL_URL = os.environ["SCRIPTED_ANTHROPIC_BASE_URL"]
MODEL_KEY = os.environ["SCRIPTED_ANTHROPIC_API_KEY"]
INHERITED = ["HOME", "REWARM_DOWNLOAD_DIR", "REWARM_ENGINE", "REWARM_WEB_DIR"]
OWNER = Path.home().stat()


class Installation:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(dir=Path.home()))
        os.chown(self.folder, OWNER.st_uid, OWNER.st_gid)
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        self.url = "http://127.0.0.1:0"
        self.start()

    def options(self, **variables):
        variables |= {"PATH": "/usr/bin:/bin", "REWARM_DATA_DIR": str(self.data)}
        variables |= {name: os.environ[name] for name in INHERITED if name in os.environ}
        return {"env": variables, "user": OWNER.st_uid, "group": OWNER.st_gid, "cwd": self.folder, "text": True}

    def start(self, **variables):
        """It keeps its port from one start to the next."""
        serve = [os.environ["REWARM"], "serve", "--listen", self.url.removeprefix("http://")]
        with self.log.open("w") as log:
            self.daemon = subprocess.Popen(serve, stderr=log, **self.options(**variables))
        self.url = self.logged(r"listening on (http://[\d.:]+)")

    def logged(self, pattern):
        def found():
            assert self.daemon.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return eventually(found)[1]

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    def close(self):
        self.spawn("shutdown", "--force").communicate()
        self.daemon.wait()
        assert "panicked" not in self.log.read_text()

    def spawn(self, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([os.environ["REWARM"], *arguments], **pipes, **self.options())

    def run(self, *arguments, given="", status=0):
        """All that a command prints."""
        command = self.spawn(*arguments)
        printed = "".join(command.communicate(given))
        assert command.returncode == status, printed
        return printed

    def caller(self, token):
        caller = Caller(token)
        caller.base_url = self.url
        return caller

    def with_token(self, *arguments):
        return self.caller(self.run("token", "create", *arguments).strip())

    def files_with(self, text):
        """The files of the data directory and the log that hold `text` as it is."""
        found = subprocess.run(
            ["grep", "-rlsF", "--devices=skip", "--", text, self.folder], capture_output=True, text=True
        )
        return found.stdout.splitlines()


class GitServer:
    """`git http-backend`. A repository in `logins` wants that `USER:PASSWORD`. Requests wait while `is_open` is clear."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(dir=Path.home()))
        self.logins = {}
        self.is_open = threading.Event()
        self.is_open.set()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), GitHandler)
        self.server.git = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        # It answers everything there with 401. The scripted model would fail the test for a wrong key.
        self.refusing_url = self.url + "/refusing"
        self.logins["refusing"] = "nobody:nothing"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def close(self):
        self.is_open.set()
        self.server.shutdown()

    def git(self, name, *arguments):
        return subprocess.check_output(["git", "-C", self.folder / f"{name}.git", *arguments], text=True).strip()

    def commit(self, name, files):
        """Returns the repository's address."""
        folder = self.folder / f"{name}.git"
        if not folder.exists():
            folder.mkdir()
            self.git(name, "init", "-q", "-b", "main")
        for path, text in files.items():
            (folder / path).write_text(text)
        self.git(name, "add", ".")
        self.git(name, "commit", "-qm", "Change", "--allow-empty")
        return f"{self.url}/{name}.git"


class GitHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        git = self.server.git
        git.is_open.wait()
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = git.logins.get(path.split("/")[1].removesuffix(".git"))
        if login and self.headers["Authorization"] != "Basic " + base64.b64encode(login.encode()).decode():
            return self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
        variables = {
            "GIT_PROJECT_ROOT": git.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "REMOTE_USER": "test",
        }
        answer = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
        status = re.match(rb"Status: (.*)\r\n", answer.stdout)
        self.wfile.write(b"HTTP/1.0 " + (status[1] if status else b"200 OK") + b"\r\n" + answer.stdout)

    do_POST = do_GET
