"""Builds the client and the whole program, each from nothing, and compares the CPU time that they take."""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path

TARGET = 0.3
CHECKOUT = Path(__file__).parents[1]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build(name: str, work: Path, *flags: str) -> float:
    """Crates are downloaded and RocksDB is built beforehand, so neither counts."""
    with tempfile.TemporaryDirectory(dir=work) as target:
        before = children_cpu_seconds()
        command = ["cargo", "build", "--quiet", "--locked", "--release", "--package", "rewarm", "--target-dir", target]
        subprocess.run([*command, *flags], cwd=CHECKOUT, check=True)
        seconds = children_cpu_seconds() - before
        megabytes = Path(target, "release/rewarm").stat().st_size / 1e6
    print(f"| {name} | {seconds:.0f} s | {megabytes:.1f} MB |", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", required=True, type=Path, help="a folder for the builds")
    work: Path = parser.parse_args().work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=CHECKOUT, check=True)
    print("| Build | CPU time | binary |\n|---|---|---|")
    client = build("the client", work, "--no-default-features")
    ratio = client / build("the whole", work)
    print(f"The client takes {ratio:.2f} of the time; at most {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}")


main()
