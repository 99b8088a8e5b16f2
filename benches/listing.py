"""Times a page of sessions, in a database with 100 and in one with 100,000. Run it on an otherwise idle host."""

import http.client
import json
import shutil
import sqlite3
import time

from daemon import Daemon, options, report

PAGE_SESSIONS = 50
ROUNDS = 300
OWN_SESSIONS = 100


def add_sessions(daemon: Daemon, count: int) -> None:
    """Writes closed sessions without their logs, which no list reads. The member `bench` owns 100, evenly spread."""
    tokens = dict.fromkeys(["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"], 1000)
    with sqlite3.connect(daemon.data / "state/rewarm.sqlite", timeout=60) as database:
        for number in range(count):
            session, seconds = f"ses{number:012x}", int(time.time()) - count + number
            created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
            owner = "bench" if number % (count // OWN_SESSIONS) == 0 else f"user{number % 1000}"
            summary = {
                "id": session,
                "state": "closed",
                "title": "Fix the failing test",
                "repository": "https://git.example.com/acme/app.git",
                "users": [owner],
                "created": created,
                "updated": created,
                "turns": 1,
                "queued": 0,
                "snapshots": {},
                "artifacts": [],
                "usage": tokens,
            }
            database.execute(
                "INSERT INTO sessions (id, state, started_ms, updated_ms, summary, owner, context)"
                " VALUES (?1,  'closed', ?2, ?2, ?3, ?4, '{}')",
                (session, seconds * 1000, json.dumps(summary), owner),
            )


def time_page(daemon: Daemon, token: str) -> float:
    connection = http.client.HTTPConnection(daemon.url.removeprefix("http://"))
    started = time.perf_counter()
    path = f"/v1/sessions?newest=true&limit={PAGE_SESSIONS}"
    connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
    body = connection.getresponse().read()
    seconds = time.perf_counter() - started
    if len(json.loads(body).get("items", [])) != PAGE_SESSIONS:
        raise RuntimeError(body)
    return seconds


def main() -> None:
    parser = options(__doc__)
    arguments = parser.parse_args()
    work = arguments.work / "listing"
    shutil.rmtree(work, ignore_errors=True)
    daemons = {count: Daemon(arguments.rewarm, work / str(count)) for count in [100, 100_000]}
    try:
        callers = {}
        for count, daemon in daemons.items():
            daemon.configure("api.requests_per_second = 100000")
            add_sessions(daemon, count)
            callers[f"an admin, {count} sessions"] = (daemon, daemon.rewarm("token", "create", "--admin")["token"])
            callers[f"a member, {count} sessions"] = (daemon, daemon.token)
        samples: dict[str, list[float]] = {name: [] for name in callers}
        for _ in range(ROUNDS):
            for name, (daemon, token) in callers.items():
                samples[name].append(time_page(daemon, token))
        for name in sorted(samples):
            report(name, samples[name])
    finally:
        for daemon in daemons.values():
            daemon.rewarm("shutdown")


if __name__ == "__main__":
    main()
