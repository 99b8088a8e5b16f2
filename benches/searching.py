"""Times searches of 10,000 sessions, whose prompts are paragraphs of the manual. Run it on an otherwise idle host."""

import json
import random
import shutil
import sqlite3
import time
import urllib.parse
import urllib.request
from pathlib import Path

from daemon import Daemon, options, report

SESSIONS = 10_000
PROMPTS_IN_A_SESSION = 4
ROUNDS = 30
OPEN = "https://git.example.com/acme/app.git"
RESTRICTED = "https://git.example.com/acme/payroll.git"
SETTINGS = f"api.requests_per_second = 100000\nrepositories.'{RESTRICTED}'.users = []\n"
SEARCHES = {
    "a common word": "snapshot",
    "a word of the oldest session": "ticket-0.",
    "a word that is nowhere": "sesquipedalian",
    "four words": "the guest kernel ticket-77",
}


def add_sessions(daemon: Daemon) -> None:
    """Writes sessions as the first release did, for the next start to index. All are shared, half in a repository that
    no member may use."""
    manual = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    paragraphs = [text for page in manual for text in page.read_text().split("\n\n") if len(text) > 100]
    choices = random.Random(1)
    tokens = dict.fromkeys(["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"], 1000)
    with sqlite3.connect(daemon.data / "state/rewarm.sqlite", timeout=60) as database:
        for number in range(SESSIONS):
            session = f"ses{number:012x}"
            seconds = int(time.time()) - SESSIONS + number
            created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
            user = f"user{number % 50}"
            repository = RESTRICTED if number % 2 else OPEN
            texts = [f"Ticket-{number}. {text}" for text in choices.sample(paragraphs, PROMPTS_IN_A_SESSION)]
            summary: dict[str, object] = {"id": session, "state": "closed", "repository": repository}
            summary |= {"users": [user], "created": created, "updated": created, "turns": len(texts), "queued": 0}
            summary |= {"title": texts[0][:72], "snapshots": {}, "artifacts": [], "usage": tokens}
            database.execute(
                "INSERT INTO sessions (id, state, started_ms, updated_ms, summary, owner, is_shared, repository, context)"
                " VALUES (?1, 'closed', ?2, ?2, ?3, ?4, 1, ?5, '{}')",
                (session, seconds * 1000, json.dumps(summary), user, repository),
            )
            author = {"name": user, "email": f"{user}@example.com"}
            asked: dict[str, object] = {"type": "prompt", "user": user, "author": author, "budget": {}}
            events: list[dict[str, object]] = [{"type": "created", "source": {"url": repository}, "ancestors": []}]
            events += [asked | {"text": text} for text in texts]
            for position, event in enumerate(events, 1):
                body = json.dumps({"seq": position, "time": created} | event)
                database.execute("INSERT INTO events VALUES (?, ?, ?)", (session, position, body))


def search(daemon: Daemon, token: str, words: str) -> tuple[float, int]:
    """How long the web app's request takes, and how many sessions it gets."""
    query = urllib.parse.urlencode({"search": words, "order": "activity", "children": "false", "limit": 50})
    request = urllib.request.Request(f"{daemon.url}/v1/sessions?{query}", headers={"Authorization": f"Bearer {token}"})
    started = time.perf_counter()
    with urllib.request.urlopen(request) as answer:
        body = answer.read()
    return time.perf_counter() - started, len(json.loads(body)["items"])


def stop(daemon: Daemon) -> None:
    daemon.rewarm("shutdown")
    daemon.process.wait()


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--database-url", help="an empty PostgreSQL database, to search in place of SQLite")
    arguments = parser.parse_args()
    data = arguments.work / "searching"
    shutil.rmtree(data, ignore_errors=True)
    daemon = Daemon(arguments.rewarm, data)
    add_sessions(daemon)
    stop(daemon)
    settings = SETTINGS
    if arguments.database_url:
        (data / "bucket").mkdir()
        settings += f"database_url = '{arguments.database_url}'\nremote = 'file://{data.resolve()}/bucket'\n"
        daemon.configure(settings)
        daemon.rewarm("host", "join")
    daemon = Daemon(arguments.rewarm, data, settings)
    try:
        tokens = {"an admin": daemon.rewarm("token", "create", "--admin")["token"], "a member": daemon.token}
        for caller, token in tokens.items():
            if search(daemon, token, "ticket-0.")[1] != 1:
                raise RuntimeError("the sessions were not indexed")
            for name, words in SEARCHES.items():
                seconds, counts = zip(*(search(daemon, token, words) for _ in range(ROUNDS)), strict=True)
                report(f"{caller}, {name}, {counts[0]} found", list(seconds))
    finally:
        stop(daemon)


if __name__ == "__main__":
    main()
