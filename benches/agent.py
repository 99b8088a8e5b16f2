"""Checks the scale of `rewarm bench agent`: replaying each true fix must score 100%, and changing nothing 0%."""

import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from daemon import options

# Each with the commit from which its history is taken.
REPOSITORIES = [
    "https://github.com/hukkin/tomli-w#420897a",
    "https://github.com/python-humanize/humanize#c3a124c",
]
# What share of the tasks each scripted model must pass.
TARGETS = {"anthropic/replay": 1, "anthropic/idle": 0}
# The script prints this if its VM's repository has the commit that it is about to replay.
LEAK = "the future is visible"


def git(clone: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["git", "-C", clone, *arguments])


class Models(ThreadingHTTPServer):
    """Both scripted models, on Anthropic's protocol. Unlike a session, they can read the whole history."""

    def __init__(self, clone: Path, tip: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.clone = clone
        log = git(clone, "log", "--no-merges", "-z", "--format=%H%B", tip).decode()
        self.commits = [(entry[:40], entry[40:].strip()) for entry in log.split("\0") if entry]
        self.leaks = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, request: dict[str, Any]) -> dict[str, Any]:
        messages = request["messages"]
        if len(messages) == 1 and request["model"] == "replay":
            prompt = "".join(block.get("text", "") for block in messages[0]["content"])
            commit = next(commit for commit, message in self.commits if f"\n\n{message}\n\n" in prompt)
            return {"type": "tool_use", "id": "replay", "name": "shell", "input": {"command": self.script(commit)}}
        self.leaks += LEAK in json.dumps(messages[-1])
        return {"type": "text", "text": "Result: done"}

    def script(self, commit: str) -> str:
        """Applies a commit's change without its tests, which are for the benchmark to bring."""
        patch = git(self.clone, "diff", "--binary", f"{commit}^", commit, "--", ":!tests", ":!test")
        return (
            f"git cat-file -e {commit} 2>/dev/null && echo {LEAK}\n"
            f"echo {base64.b64encode(patch).decode()} | base64 -d | git apply"
        )


class Handler(BaseHTTPRequestHandler):
    server: Models

    def do_POST(self) -> None:
        block = self.server.reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if block["type"] == "text":
            start = block | {"text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        stop = "end_turn" if block["type"] == "text" else "tool_use"
        events: list[dict[str, Any]] = [
            {"type": "message_start", "message": {"usage": {"input_tokens": 1, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": start},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 1}},
            {"type": "message_stop"},
        ]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode())

    def do_GET(self) -> None:
        self.send_error(404)

    def log_message(self, *_: object) -> None:
        pass


def measure(rewarm: list[str], repository: str, work: Path, count: int) -> bool:
    """Prints a row for each model, and returns whether both met their targets."""
    address, _, tip = repository.partition("#")
    tip = tip or "HEAD"
    clone = work / Path(address).name
    if not clone.exists():
        subprocess.check_call(["git", "clone", "--quiet", "--", address, clone])
    models = Models(clone, tip)
    keys = {"ANTHROPIC_API_KEY": "scripted", "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{models.server_port}"}
    command = [*rewarm, "--json", "bench", "agent", str(clone), "--ref", tip, "-n", str(count), "--max-steps", "10"]
    command += [f"--model={name}" for name in TARGETS]
    report = json.loads(subprocess.check_output(command, env=os.environ | keys))
    (work / f"{clone.name}.json").write_text(json.dumps(report, indent=2))

    commits = ", ".join(task["commit"][:7] for task in report["tasks"])
    for score in report["scores"]:
        passed = f"{score['passed']} of {score['attempts']}"
        print(f"| {clone.name} | {commits} | {score['name']} | {passed} | {score['false_claims']} |", flush=True)
    if models.leaks:
        print(f"{models.leaks} sessions had the commit that they were to redo")
    return not models.leaks and all(each["passed"] == TARGETS[each["name"]] * count for each in report["scores"])


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--count", type=int, default=1, help="commits of each repository")
    parser.add_argument("repositories", nargs="*", default=REPOSITORIES, metavar="URL_OR_PATH[#REF]")
    arguments = parser.parse_args()
    work = arguments.work.absolute() / "agent"
    work.mkdir(parents=True, exist_ok=True)
    rewarm = [arguments.rewarm, "--engine", "qemu", "--data-dir", str(work / "data")]
    print("| Repository | Commits | Script | Passed | False claims |\n|---|---|---|---|---|")
    try:
        met = [measure(rewarm, repository, work, arguments.count) for repository in arguments.repositories]
    finally:
        subprocess.call([*rewarm, "shutdown"])
    if not all(met):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
