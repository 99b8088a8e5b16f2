"""Compares `run .` with one edit through a server on loopback with the same run on the server's own host, and counts
the bytes that the client sends. Run it on an otherwise idle host."""

import os
import random
import shutil
import socket
import statistics
import subprocess
import threading
import time
from pathlib import Path

from daemon import COMMIT, Daemon, options, report

MAX_RATIO = 1.5
MAX_SENT_BYTES = 50_000

# By name, a repository's number of files and its number of tags.
SIZES = {"small": (20, 0), "large": (20_000, 2_000)}
LINES_OF_EDITED_FILE = 30_000


class CountingRelay:
    """Passes connections on to the daemon, and counts what clients send."""

    def __init__(self, url: str) -> None:
        self.port = int(url.rsplit(":", 1)[1])
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sent: list[int] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            server = socket.create_connection(("127.0.0.1", self.port))
            threading.Thread(target=pass_on, args=(client, server, self.sent), daemon=True).start()
            threading.Thread(target=pass_on, args=(server, client, []), daemon=True).start()


def pass_on(source: socket.socket, sink: socket.socket, lengths: list[int]) -> None:
    try:
        while data := source.recv(1 << 16):
            lengths.append(len(data))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass  # One end has gone.


def make_clone(work: Path, name: str) -> Path:
    """A repository of random text, and a clone of it with one line changed in a file of about 1 MB."""
    files, tags = SIZES[name]
    noise = random.Random(1)
    origin = work / name
    for number in range(files):
        folder = origin / f"folder{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}").write_text(noise.randbytes(1000).hex())
    lines = [noise.randbytes(16).hex() + "\n" for _ in range(LINES_OF_EDITED_FILE)]
    (origin / "edited").write_text("".join(lines))
    (origin / "rewarm.toml").write_text('base.packages = ["python3-pytest", "python3-redis", "redis-server"]\n')
    subprocess.check_call(["sh", "-ec", f"git init -q; git config gc.auto 0; {COMMIT}"], cwd=origin)
    creations = "".join(f"create refs/tags/v{number} HEAD\n" for number in range(tags))
    subprocess.run(["git", "update-ref", "--stdin"], input=creations, text=True, cwd=origin, check=True)
    subprocess.check_call(["git", "gc", "-q"], cwd=origin)

    clone = work / f"{name}-clone"
    subprocess.check_call(["git", "clone", "-q", origin.as_uri(), clone])
    lines[len(lines) // 2] = "the edit\n"
    (clone / "edited").write_text("".join(lines))
    # git reads every file that is as new as its index.
    time.sleep(1)
    subprocess.run(["git", "status"], cwd=clone, stdout=subprocess.DEVNULL, check=True)
    return clone


def timed_run(command: list[str], clone: Path) -> float:
    started = time.perf_counter()
    arguments = [*command, "run", ".", "--", "grep", "-q", "the edit", "edited"]
    subprocess.run(arguments, cwd=clone, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - started


def compare(daemon: Daemon, work: Path, name: str, count: int) -> None:
    clone = make_clone(work, name)
    daemon.rewarm("image", "build", (work / name).as_uri())
    daemon.rewarm("image", "build", str(clone))
    program = daemon.command[0]

    relay = CountingRelay(daemon.url)
    timed_run([program, "--server", relay.url], clone)
    sent = sum(relay.sent)
    timed_run(daemon.command, clone)
    local, remote = [], []
    for _ in range(count):
        local.append(timed_run(daemon.command, clone))
        remote.append(timed_run([program, "--server", daemon.url], clone))
    report(f"a local run, {name}", local)
    report(f"a remote run, {name}", remote)
    ratio = statistics.median(remote) / statistics.median(local)
    verdict = "met" if ratio <= MAX_RATIO and sent <= MAX_SENT_BYTES else "MISSED"
    print(f"{name}: {ratio:.2f} times at p50, {sent} bytes sent; at most {MAX_RATIO} and {MAX_SENT_BYTES}: {verdict}")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    work = arguments.work.resolve() / "remote-run"
    shutil.rmtree(work, ignore_errors=True)
    daemon = Daemon(os.path.abspath(arguments.rewarm), work / "data")
    os.environ["REWARM_TOKEN"] = daemon.token
    try:
        for name in SIZES:
            compare(daemon, work, name, arguments.count)
    finally:
        daemon.rewarm("shutdown")


if __name__ == "__main__":
    main()
