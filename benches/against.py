"""Times restores and leases on two builds in turn, from the same snapshot. Run it on an otherwise idle host."""

import http.client
import json
import shutil
import statistics
import time
from collections.abc import Callable
from typing import Any

from daemon import Daemon, options, report

IMAGE = "redis-counter"
TARGET = {"target": {"image": IMAGE}}


def call(daemon: Daemon, method: str, path: str, body: object = None) -> tuple[Any, float]:
    """Returns the answer, and how many seconds it took."""
    connection = http.client.HTTPConnection(daemon.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {daemon.token}", "Content-Type": "application/json"}
    started = time.perf_counter()
    connection.request(method, path, json.dumps(body) if body else None, headers)
    response = connection.getresponse()
    answer = json.loads(response.read())
    seconds = time.perf_counter() - started
    if response.status >= 300:
        raise RuntimeError(answer)
    return answer, seconds


def restore(daemon: Daemon) -> float:
    return call(daemon, "POST", "/v1/runs", TARGET | {"command": {"argv": ["true"]}})[1]


def lease(daemon: Daemon) -> float:
    vm, seconds = call(daemon, "POST", "/v1/leases", TARGET)
    call(daemon, "DELETE", f"/v1/vms/{vm['id']}")
    return seconds


def warm_lease(daemon: Daemon) -> float:
    call(daemon, "POST", "/v1/warm-ups", TARGET)
    # A VM that has just woken keeps the cores busy for a moment.
    time.sleep(0.3)
    return lease(daemon)


MEASURES: dict[str, Callable[[Daemon], float]] = {"a restore": restore, "a lease": lease, "a warm lease": warm_lease}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--earlier", required=True)
    parser.add_argument("--count", type=int, default=60)
    arguments = parser.parse_args()
    work = arguments.work / "against"
    shutil.rmtree(work, ignore_errors=True)
    earlier, later = Daemon(arguments.earlier, work / "earlier"), Daemon(arguments.rewarm, work / "later")
    try:
        earlier.rewarm("image", "build", str(earlier.copy_example(IMAGE)))
        earlier.rewarm("store", "push", IMAGE, f"file://{work}/remote")
        earlier.rewarm("image", "rm", IMAGE)
        for daemon in [earlier, later]:
            daemon.rewarm("store", "pull", IMAGE, f"file://{work}/remote")
            daemon.token = daemon.rewarm("token", "create", "--admin")["token"]
            restore(daemon)
        for name, measure in MEASURES.items():
            samples: dict[Daemon, list[float]] = {earlier: [], later: []}
            for number in range(arguments.count):
                for daemon in [earlier, later] if number % 2 else [later, earlier]:
                    samples[daemon].append(measure(daemon))
                    time.sleep(0.05)
            report(f"{name}, earlier", samples[earlier])
            report(f"{name}, later", samples[later])
            print(f"ratio at p50: {statistics.median(samples[later]) / statistics.median(samples[earlier]):.2f}")
    finally:
        for daemon in [earlier, later]:
            daemon.rewarm("shutdown")


if __name__ == "__main__":
    main()
