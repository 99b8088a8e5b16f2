"""Measures the API's figures in docs/performance.md, with E2B's own SDK. Run it on an otherwise idle host."""

import argparse
import hashlib
import http.client
import json
import os
import random
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from daemon import Daemon, report
from e2b import Sandbox

MIB = 1 << 20
POOL_SIZE = 10


class Watched(Daemon):
    def fill_pool(self, size: int) -> None:
        self.configure(f"pool.base = {size}")
        while self.rewarm("status")["warm_vms"] != size:
            time.sleep(0.2)
        time.sleep(1)

    def memory_mib(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def holdings(self) -> str:
        time.sleep(35)  # Idle connections have been closed by then.
        processes = 0
        for folder in Path("/proc").glob("[0-9]*/cwd"):
            processes += os.path.realpath(folder).startswith(str(self.data / "vms"))
        descriptors = len(os.listdir(f"/proc/{self.process.pid}/fd"))
        used = subprocess.check_output(["du", "-sk", "--exclude=state", self.data]).split()[0]
        database = subprocess.check_output(["du", "-sk", self.data / "state"]).split()[0]
        return (
            f"{processes} VM processes, {descriptors} descriptors, {int(used)} KiB of files "
            f"and {int(database)} of database, {self.memory_mib():.1f} MiB of memory"
        )


def first_command() -> Sandbox:
    box = Sandbox.create()
    if (said := box.commands.run("echo ready").stdout) != "ready\n":
        raise RuntimeError(said)
    return box


def latency(daemon: Watched) -> None:
    print("| ms | n | p50 | p90 | p99 |\n|---|---|---|---|---|")
    for name, pool in [("without a pool", 0), ("from the pool", 1)]:
        times = []
        for _ in range(50):
            daemon.fill_pool(pool)
            start = time.perf_counter()
            box = first_command()
            times.append(time.perf_counter() - start)
            box.kill()
        report(f"`Sandbox.create()` until `echo` has returned, {name}", times)

    times = []
    for _ in range(100 // POOL_SIZE):
        daemon.fill_pool(POOL_SIZE)
        connection, ids = http.client.HTTPConnection(daemon.url.removeprefix("http://")), []
        connection.connect()
        for _ in range(POOL_SIZE):
            start = time.perf_counter()
            connection.request("POST", "/v2/sandboxes", b'{"templateID": "base"}', {"X-API-Key": daemon.token})
            answer = connection.getresponse().read()
            times.append(time.perf_counter() - start)
            ids.append(json.loads(answer)["sandboxID"])
            time.sleep(0.01)
        for each in ids:
            Sandbox.kill(each)
    report("a member's whole `POST /v2/sandboxes`, from the pool", times)
    daemon.fill_pool(0)


def cycles(daemon: Watched) -> None:
    def run(count: int) -> None:
        start = time.perf_counter()
        with ThreadPoolExecutor(8) as clients:
            done = [clients.submit(lambda: first_command().kill()) for _ in range(count)]
        failures = [each.exception() for each in done if each.exception() or not each.result()]
        print(f"{count} cycles in {time.perf_counter() - start:.0f} s, {len(failures)} failed {failures[:1]}")
        print(f"Then: {daemon.holdings()}")

    print(f"At first: {daemon.holdings()}")
    run(40)
    run(1000)


def large_file(daemon: Watched) -> None:
    sent, received = hashlib.sha256(), hashlib.sha256()

    def pieces() -> Iterator[bytes]:
        noise = random.Random(1)
        for _ in range(1024):
            sent.update(piece := noise.randbytes(MIB))
            yield piece

    with Sandbox.create(timeout=3600) as box:
        before, start = daemon.memory_mib(), time.perf_counter()
        Path(f"/proc/{daemon.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        box.files.write("large", pieces())
        middle = time.perf_counter()
        for piece in box.files.read("large", format="stream"):
            received.update(piece)
        print(
            f"1 GiB up in {middle - start:.0f} s and down in {time.perf_counter() - middle:.0f} s; "
            f"identical: {sent.digest() == received.digest()}; "
            f"the daemon's peak was {daemon.memory_mib('VmHWM') - before:.1f} MiB above its start"
        )


def main() -> None:
    figures = {"latency": latency, "cycles": cycles, "file": large_file}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rewarm", required=True, help="the binary to measure")
    parser.add_argument("--work", required=True, type=Path, help="a folder for the image, which a later run reuses")
    parser.add_argument("--only", action="append", choices=figures)
    arguments = parser.parse_args()
    daemon = Watched(arguments.rewarm, arguments.work.resolve() / "api")
    os.environ.update(E2B_API_URL=daemon.url, E2B_SANDBOX_URL=daemon.url, E2B_API_KEY=daemon.token)
    try:
        Sandbox.create(request_timeout=3600).kill()
        os.sync()
        for name in arguments.only or figures:
            figures[name](daemon)
    finally:
        daemon.rewarm("shutdown", "--force")


main()
