"""Imports pytest and a project's dependencies ahead of time, waits for a request, and becomes that run of pytest.

Arguments: the checkout; `collect` to import what collecting the tests does, or `pytest` for that alone; and the command
that this stands for.

A run must give the result of a cold one. So nothing of the checkout is imported, and what was imported is hidden again.
A module reappears, with all that it imported, only when the run asks for it and would have loaded the same thing.
Otherwise this process starts the real command in its own place.

It runs on the project's Python, from 3.8 on. An import here must come after the recorder has started.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from random import Random
    from types import ModuleType
    from typing import Any, NoReturn

# Python's import machinery. It looks `_find_and_load` up for each module that is not in `sys.modules`.
machinery: Any = sys.modules["_frozen_importlib"]
find_and_load: Callable[[str, Any], ModuleType] = machinery._find_and_load

RUN = b"r"
READY = b"\0"
# pytest and pytest-cov set these for themselves.
OWN_VARIABLES = ("PYTEST_", "COV_CORE_")
# These rewrite the standard library, so what was imported before them differs from what is imported after.
PATCHERS = ("gevent", "eventlet")

START_VARIABLES = dict(os.environ)
START_MODULES = frozenset(sys.modules)
FOLDER = os.getcwd()
CHECKOUT = os.path.join(os.path.realpath(sys.argv[1]), "")


def is_undisturbed() -> bool:
    """Whether an import would see what it saw ahead of time."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(OWN_VARIABLES)}
    expected = {name: value for name, value in START_VARIABLES.items() if not name.startswith(OWN_VARIABLES)}
    return variables == expected and not any(name in sys.modules for name in PATCHERS)


def locations_of(module: object) -> list[str]:
    """A module's file, or the folders of a namespace package."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if spec is None:
        return []
    return [spec.origin] if spec.has_location else list(spec.submodule_search_locations or [])


def is_installed(location: str) -> bool:
    """Whether a file is no part of the project. An environment may lie within the checkout."""
    real = os.path.realpath(location)
    return not real.startswith(CHECKOUT) or "/site-packages/" in real


def thread_count() -> int:
    threading = sys.modules.get("threading")
    return int(threading.active_count()) if threading else 1


class Recorder:
    """Notes what each module imports, and which modules cannot be imported ahead."""

    def __init__(self) -> None:
        self.needs: dict[str, set[str]] = {}
        # The top-level names that each module looked for in vain.
        self.misses: dict[str, set[str]] = {}
        self.unfit: dict[str, str] = {}
        self.loading: list[str] = []
        # pytest's own modules are imported before any filter of the project's is in force.
        self.minds_warnings = False
        self.plain_import = builtins.__import__
        builtins.__import__ = self.import_statement
        machinery._find_and_load = self.load

    def stop(self) -> None:
        builtins.__import__ = self.plain_import
        machinery._find_and_load = find_and_load

    def refuse(self, reason: str) -> None:
        if self.loading:
            self.unfit.setdefault(self.loading[-1], reason)

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = self.plain_import(name, globals, locals, fromlist, level)
        if self.loading:
            full = getattr(module, "__name__", name) if level else name
            members = [f"{full}.{member}" for member in fromlist or ()]
            self.needs[self.loading[-1]].update(each for each in [full, *members] if each in sys.modules)
        return module

    def load(self, name: str, importer: Any) -> ModuleType:
        if name in sys.modules:
            module = find_and_load(name, importer)
        else:
            module = self.load_new(name, importer)
        if self.loading:
            self.needs[self.loading[-1]].add(name)
        return module

    def load_new(self, name: str, importer: Any) -> ModuleType:
        parent = name.rpartition(".")[0]
        self.needs.setdefault(name, set()).update([parent] if parent else [])
        before = set(sys.modules)
        threads = thread_count()
        if self.minds_warnings:
            self.watch_warnings()
        self.loading.append(name)
        try:
            if not is_undisturbed():
                self.refuse("is imported after the project has changed the environment")
            module = find_and_load(name, importer)
            if type(getattr(module, "__dict__", {}).get("__loader__")).__name__ == "AssertionRewritingHook":
                self.refuse("has its assertions rewritten")
            if not all(map(is_installed, locations_of(module))):
                self.refuse("is part of the checkout")
            if not is_undisturbed() or thread_count() != threads:
                self.refuse("changes the environment or starts a thread")
        except ModuleNotFoundError:
            if len(self.loading) > 1 and not parent:
                self.misses.setdefault(self.loading[-2], set()).add(name)
            raise
        finally:
            self.loading.pop()
        # Such as `os.path`, which a module puts in `sys.modules` itself.
        for alias in sys.modules.keys() - before - self.needs.keys():
            self.needs[alias] = {name}
            self.needs[name].add(alias)
        return module

    def closure(self, names: Iterable[str], known: Callable[[str], bool] = lambda _: False) -> set[str]:
        """These modules and all that they need. It does not look behind one that is `known`."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found:
                found.add(name)
                pending.extend(() if known(name) else self.needs.get(name, ()))
        return found

    def watch_warnings(self) -> None:
        """A cold run would report a warning that an import gives, or fail on it. A filter sees those of C code too."""
        filters = sys.modules["warnings"].filters
        watcher = ("ignore", self, Warning, None, 0)
        if filters[:1] != [watcher]:
            filters.insert(0, watcher)

    def match(self, _text: str) -> bool:
        """Stands in for the pattern of that filter."""
        self.refuse("gives a warning")
        return False


def collected_imports(recorder: Recorder, arguments: list[str], first_path: str) -> list[str]:
    """Has a child collect the tests. Returns the modules that it imported and that can be imported ahead, in order."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            nothing = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(nothing, stream)
            sys.dont_write_bytecode = True
            sys.path.insert(0, first_path)
            # With this, pytest leaves nothing in the checkout.
            cache = f"cache_dir=/dev/shm/rewarm-collect-{os.getpid()}"
            sys.modules["pytest"].main([*arguments, "--collect-only", "-o", cache])
            loaded = [name for name in recorder.needs if name in sys.modules]
            fit = [name for name in loaded if recorder.unfit.keys().isdisjoint(recorder.closure([name]))]
            __import__("shutil").rmtree(cache.partition("=")[2], ignore_errors=True)
            with open(writing, "w") as pipe:
                pipe.write(" ".join(fit))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        names = pipe.read().split()
    os.waitpid(child, 0)
    return names


def watch_random_generators() -> Callable[[], list[Random]]:
    """Returns what ends this, and lists the generators that were seeded by the system meanwhile."""
    random: Any = __import__("random")
    plain_seed = random.Random.seed
    generators = {id(random._inst): random._inst}

    def seed(self: Random, a: Any = None, version: int = 2) -> None:
        generators[id(self)] = self if a is None else None
        plain_seed(self, a, version)

    def finish() -> list[Random]:
        random.Random.seed = plain_seed
        return [generator for generator in generators.values() if generator]

    random.Random.seed = seed
    return finish


def stamp_of(path: str) -> object:
    """What changes when a package is installed or removed. A folder has its names, and a file its time and size."""
    try:
        status = os.stat(path)
        if status.st_mode & 0o40000:
            return sorted(name for name in os.listdir(path) if name != "__pycache__")
        return (status.st_mtime_ns, status.st_size)
    except OSError:
        return None


class Runner:
    """Holds the modules that were imported ahead, and gives them to the run."""

    def __init__(self, collects: bool, command: list[str]) -> None:
        self.command = command
        self.is_module = command[0] != "pytest"
        self.recorder = Recorder()
        # What `-c` put first is the checkout.
        if "" in sys.path[:1]:
            del sys.path[0]
        self.path = list(sys.path)
        self.candidates = [os.path.join(folder, command[0]) for folder in os.get_exec_path()]
        self.program = next(filter(os.path.isfile, self.candidates))
        self.first_path = FOLDER if self.is_module else os.path.dirname(os.path.realpath(self.program))
        self.arguments = command[3:] if self.is_module else command[1:]
        if getattr(sys.flags, "safe_path", False):
            sys.exit("PYTHONSAFEPATH is set")
        self.import_ahead(collects)
        self.modules = {name: module for name, module in sys.modules.items() if name not in START_MODULES}
        self.hidden = set(self.modules)
        # The hidden modules that are attributes of their packages.
        self.attributes: set[str] = set()
        self.stamps = {path: stamp_of(path) for path in self.watched_paths()}
        self.hide()

    def import_ahead(self, collects: bool) -> None:
        for name in ["runpy", "gc", "pytest"]:
            __import__(name)
        sys.argv = ["pytest", *self.arguments]
        self.recorder.minds_warnings = True
        names = collected_imports(self.recorder, self.arguments, self.first_path) if collects else []
        list_generators = watch_random_generators()
        # pytest too drops the filters that are added while it collects.
        with sys.modules["warnings"].catch_warnings():
            for name in names:
                __import__(name)
        self.generators = list_generators()
        self.recorder.stop()
        for name, reason in self.recorder.unfit.items():
            if name in sys.modules:
                sys.exit(f"the module {name} {reason}")

    def watched_paths(self) -> set[str]:
        """The interpreter, where it looks for modules, and the files of those that it has."""
        folders = [folder for folder in self.path if is_installed(folder) and os.path.isdir(folder)]
        hooks = [
            os.path.join(folder, name) for folder in folders for name in os.listdir(folder) if name.endswith(".pth")
        ]
        files = [location for module in self.modules.values() for location in locations_of(module)]
        return {sys.executable, *self.candidates, *folders, *hooks, *files}

    def is_current(self) -> bool:
        return all(stamp_of(path) == stamp for path, stamp in self.stamps.items())

    def hide(self) -> None:
        for name, module in self.modules.items():
            parent, _, child = name.rpartition(".")
            members = getattr(self.modules.get(parent) or sys.modules.get(parent), "__dict__", {})
            if child in members and members[child] is module:
                del members[child]
                self.attributes.add(name)
        for name in self.modules:
            del sys.modules[name]

    def obstacle_to(self, names: set[str]) -> str | None:
        """Why importing `names` now might not give what was imported ahead."""
        if not is_undisturbed():
            return "the environment has changed"
        for name in names & self.modules.keys():
            expected = None if name in self.hidden else self.modules[name]
            if sys.modules.get(name, None) is not expected or (expected is None and name in sys.modules):
                return f"the module {name} was replaced"
        sought = names & self.hidden
        for name in names & self.hidden:
            sought |= self.recorder.misses.get(name, set())
        for folder in sys.path:
            if folder not in self.path or not is_installed(folder):
                listed = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
                for name in sought.intersection(entry.partition(".")[0] for entry in listed):
                    spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, [folder])
                    # A plain folder is a namespace package, which gives way to any real module.
                    if spec and (spec.loader or not hasattr(self.modules.get(name), "__file__")):
                        return f"{folder} has a module {name}"
        return None

    def reveal(self, name: str) -> None:
        names = self.recorder.closure([name], known=lambda each: each not in self.hidden)
        obstacle = self.obstacle_to(names)
        if obstacle is None:
            revealed = names & self.hidden
            self.hidden -= revealed
            sys.modules.update((each, self.modules[each]) for each in revealed)
            for each in revealed & self.attributes:
                parent, _, child = each.rpartition(".")
                vars(self.modules.get(parent) or sys.modules[parent])[child] = self.modules[each]
        elif "PYTEST_CURRENT_TEST" in os.environ:
            # A test must not run twice. The rest is imported as in any run.
            self.hidden.clear()
        else:
            self.start_cold()

    def load(self, name: str, importer: Any) -> ModuleType:
        if name in self.hidden and name not in sys.modules:
            self.reveal(name)
        return find_and_load(name, importer)

    def start_cold(self) -> NoReturn:
        # pytest points the standard streams at its own files while it collects.
        for stream, copy in enumerate(self.streams):
            os.dup2(copy, stream)
        os.chdir(FOLDER)
        os.execvpe(self.command[0], self.command, START_VARIABLES)

    def run(self, arguments: list[str]) -> None:
        self.command += arguments
        self.streams = [os.dup(stream) for stream in range(3)]
        os.chdir(FOLDER)
        if not self.is_current():
            self.start_cold()
        self.reseed()
        sys.path.insert(0, self.first_path)
        sys.argv = [self.program, *self.arguments, *arguments]
        # Tracebacks and warnings pass over frames of this file, as they do those of the machinery.
        Runner.load.__code__ = Runner.load.__code__.replace(co_filename="<frozen importlib._bootstrap>")
        machinery._find_and_load = self.load
        runpy: Any = __import__("runpy")
        if self.is_module:
            runpy._run_module_as_main("pytest")
        else:
            runpy.run_path(self.program, run_name="__main__")

    def reseed(self) -> None:
        """Each copy of the VM has this process with the same generators."""
        for generator in self.generators:
            generator.seed()
        if "numpy.random" in self.modules:
            self.modules["numpy.random"].seed()
        if "tempfile" in self.modules:
            vars(self.modules["tempfile"])["_name_sequence"] = None


def read_exactly(count: int) -> bytes:
    """Takes no more of the standard input, whose rest is the tests'."""
    data = b""
    while len(data) < count:
        data += os.read(0, count - len(data)) or sys.exit("the request was cut short")
    return data


def main() -> None:
    runner = Runner(sys.argv[2] == "collect", sys.argv[3:])
    sys.stdout.flush()
    # No later collection then reads, and so faults in, all that was imported.
    gc: Any = runner.modules.get("gc") or sys.modules["gc"]
    gc.collect()
    gc.freeze()
    while runner.is_current():
        os.write(1, READY)
        kind = read_exactly(1)
        body = read_exactly(int.from_bytes(read_exactly(8), "little"))
        if kind == RUN:
            runner.run([os.fsdecode(argument) for argument in body.split(b"\0")[:-1]])
            return


main()
