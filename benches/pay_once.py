"""Times what should be paid for once: Debian, and `update` for a changed lock file. Run it on an otherwise idle host."""

import json
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from daemon import COMMIT, Daemon, options, report

UPDATE = "pip install --break-system-packages -r requirements.txt"


def make_project(folder: Path, packages: list[str], update: list[str]) -> Path:
    folder.mkdir()
    recipe = f"base.packages = {json.dumps(packages)}\nbuild.update = {json.dumps(update)}\n"
    (folder / "rewarm.toml").write_text(recipe)
    (folder / "requirements.txt").write_text("six\n")
    subprocess.check_call(["sh", "-ec", COMMIT], cwd=folder)
    return folder


def timed(daemon: Daemon, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*daemon.command, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - started


def compare_bases(daemon: Daemon, work: Path) -> None:
    first = timed(daemon, "image", "build", str(make_project(work / "first", ["python3-pip"], [])))
    print(f"the first list: {first:.0f} s")
    lists = {"longer": ["python3-pip", "redis-server"], "unrelated": ["redis-server", "sqlite3"]}
    for name, packages in lists.items():
        seconds = timed(daemon, "image", "build", str(make_project(work / name, packages, [])))
        print(f"a second list, {name}: {seconds:.0f} s, {seconds / first:.2f} of the first")


def compare_runs(daemon: Daemon, work: Path, count: int) -> None:
    clean = make_project(work / "clean", ["python3-pip"], [UPDATE])
    edited = make_project(work / "edited", ["python3-pip"], [UPDATE])
    for project in [clean, edited]:
        daemon.rewarm("image", "build", str(project))
    (edited / "requirements.txt").write_text("six\nidna\n")
    seconds = timed(daemon, "run", str(edited), "--", "python3", "-c", "import idna")
    print(f"the first run with the changed file: {seconds:.1f} s")

    samples: dict[Path, list[float]] = {clean: [], edited: []}
    for _ in range(count):
        for project, times in samples.items():
            times.append(timed(daemon, "run", str(project), "--", "true"))
    report("a run with no change", samples[clean])
    report("a later run with the changed file", samples[edited])
    print(f"ratio at p50: {statistics.median(samples[edited]) / statistics.median(samples[clean]):.2f}")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    work = arguments.work / "pay-once"
    shutil.rmtree(work, ignore_errors=True)
    os.environ["REWARM_DOWNLOAD_DIR"] = str(work / "downloads")
    daemon = Daemon(arguments.rewarm, work / "data")
    try:
        compare_bases(daemon, work)
        compare_runs(daemon, work, arguments.count)
    finally:
        daemon.rewarm("shutdown")


if __name__ == "__main__":
    main()
