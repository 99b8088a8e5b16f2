"""Measures E2B's code interpreter and its template builds, with E2B's own SDKs. Run it on an otherwise idle host."""

import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from daemon import Daemon, options
from e2b import Template
from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]

TARGET = 0.2
PATIENCE_S = 7200
CELL = "import pandas; print(pandas.DataFrame({'a': [1, 2, 3]}).a.sum())"

# Starts IPython's kernel as Jupyter does, and prints what the cell in its argument prints.
NEW_KERNEL = """
import sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=600)
client.execute_interactive(sys.argv[1])
sys.stdout.flush()
client.stop_channels()
manager.shutdown_kernel(now=True)
"""


def compare(name: str, count: int, ours: Callable[[], float], baseline: Callable[[], float]) -> None:
    """The two take turns, so that a change in the host's load falls on both."""
    pairs = [(baseline(), ours()) for _ in range(count)]
    theirs_s, ours_s = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = ours_s / theirs_s
    verdict = "met" if ratio <= TARGET else "MISSED"
    print(f"| {name} | {count} | {ours_s:.2f} s | {theirs_s:.2f} s | {ratio:.3f} | ≤ {TARGET}: {verdict} |", flush=True)


def require(found: str, expected: str) -> None:
    if found.strip() != expected:
        raise RuntimeError(f"expected {expected!r}, and got {found!r}")


def interpreter(count: int) -> None:
    def in_warm_kernel() -> float:
        start = time.perf_counter()
        with Sandbox.create() as box:
            execution = box.run_code(CELL)
            seconds = time.perf_counter() - start
        require("".join(execution.logs.stdout), "6")
        return seconds

    def in_new_kernel() -> float:
        """The same template, so its files are in the page cache and its bytecode is written. The clock stops at the
        answer, before the kernel is shut down."""
        answers: list[tuple[float, str]] = []
        start = time.perf_counter()
        with Sandbox.create(timeout=PATIENCE_S) as box:
            box.commands.run(
                shlex.join(["python3", "-c", NEW_KERNEL, CELL]),
                on_stdout=lambda text: answers.append((time.perf_counter(), text)),
                timeout=PATIENCE_S,
            )
        require("".join(text for _, text in answers), "6")
        return answers[0][0] - start

    Sandbox.create(request_timeout=PATIENCE_S).kill()
    compare("`create()` until a pandas result, against a new kernel", count, in_warm_kernel, in_new_kernel)


def templates(count: int) -> None:
    """A small web service: a virtual environment, its requirements from the registry, and last its own code."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requirements.txt").write_text("flask==3.1.2\n")

        def build(skip_cache: bool) -> float:
            version = str(time.time_ns())
            Path(folder, "app.py").write_text(f"import flask\nprint({version})\n")
            template = (
                Template(file_context_path=folder)
                .from_base_image()
                .run_cmd("python3 -m venv venv")
                .copy("requirements.txt", "requirements.txt")
                .run_cmd("venv/bin/pip install --requirement requirements.txt")
                .copy("app.py", "app.py")
            )
            start = time.perf_counter()
            Template.build(template, "bench", skip_cache=skip_cache)
            seconds = time.perf_counter() - start
            with Sandbox.create("bench") as box:
                require(box.commands.run("venv/bin/python app.py").stdout, version)
            return seconds

        Sandbox.create("base", request_timeout=PATIENCE_S).kill()
        compare("a new last step, against the first build", count, lambda: build(False), lambda: build(True))


def main() -> None:
    figures = {"interpreter": interpreter, "templates": templates}
    parser = options(__doc__)
    parser.add_argument("--only", action="append", choices=figures)
    parser.add_argument("--count", type=int, default=5, help="how often each side is measured")
    arguments = parser.parse_args()
    daemon = Daemon(arguments.rewarm, arguments.work.resolve() / "sandboxes")
    os.environ.update(E2B_API_URL=daemon.url, E2B_SANDBOX_URL=daemon.url, E2B_API_KEY=daemon.token)
    print("| Measure | n | median | against | ratio | target |\n|---|---|---|---|---|---|")
    try:
        for name in arguments.only or figures:
            figures[name](arguments.count)
    finally:
        daemon.rewarm("shutdown", "--force")


main()
