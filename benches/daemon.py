"""A daemon that listens on a port, for the benchmarks of its clients."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

COMMIT = "git init -q; git add .; git -c user.name=bench -c user.email=bench@localhost commit -qm first"


class Daemon:
    def __init__(self, program: str, data: Path, settings: str = "") -> None:
        self.data = data
        self.data.mkdir(parents=True, exist_ok=True)
        self.command = [program, "--engine", "qemu", "--data-dir", str(self.data)]
        self.configure(settings)
        serve = [*self.command, "serve", "--listen", "127.0.0.1:0"]
        log = self.data / "served.log"
        self.process = subprocess.Popen(serve, stderr=log.open("w"))
        while "listening on http" not in log.read_text():
            if self.process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.1)
        self.url: str = self.rewarm("status")["url"]
        self.token: str = self.rewarm("token", "create", "bench")["token"]

    def rewarm(self, *arguments: str) -> Any:
        return json.loads(subprocess.check_output([*self.command, "--json", *arguments]))

    def configure(self, settings: str) -> None:
        (self.data / "config.new").write_text(settings)
        (self.data / "config.new").replace(self.data / "config.toml")

    def copy_example(self, name: str) -> Path:
        copy = self.data.parent / name
        if not copy.exists():
            shutil.copytree(Path(__file__).parents[1] / "examples" / name, copy)
            subprocess.check_call(["sh", "-ec", COMMIT], cwd=copy)
        return copy


def options(description: str | None) -> argparse.ArgumentParser:
    """A parser of the options that name the binary and its folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rewarm", required=True, help="the binary to measure")
    parser.add_argument("--work", required=True, type=Path, help="a folder for its data")
    return parser


def report(name: str, seconds: list[float]) -> None:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    print(f"| {name} | {len(seconds)} | " + " | ".join(f"{cuts[at - 1] * 1000:.1f}" for at in [50, 90, 99]) + " |")
