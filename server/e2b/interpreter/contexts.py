"""Contexts: each is a kernel that runs one cell at a time, with the variables and the randomness of its own sandbox."""

import asyncio
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import languages
from kernel import Kernel, KernelDied, Output, Send, error, printed
from languages import Language, Refusal

HOME = "/home/user"
# The guest init writes a new one in each copy of a snapshot, before any process runs there.
MACHINE_ID = Path("/etc/machine-id")
# AWS-LC, which is in Deno, maps this file if it exists, and reseeds when its first four bytes change.
GENERATION_ID = Path("/dev/sysgenid")


def start_generation() -> None:
    GENERATION_ID.touch()
    with GENERATION_ID.open("r+b") as file:
        file.write(os.urandom(4))


@dataclass
class Cell:
    code: str
    # What its environment has on top of the image's.
    variables: dict[str, str]


class Context:
    def __init__(self, language: Language, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.kernel: Kernel | None = None
        self.is_removed = False
        # Held while a cell runs or the kernel is replaced.
        self.lock = asyncio.Lock()
        # The variables that the kernel has been given, and the machine that its generators were seeded in.
        self.variables: dict[str, str] = {}
        self.seeded_in = ""
        # Some kernels count the code that prepares them too.
        self.cells_run = 0

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language.name, "cwd": self.cwd}

    async def execute(self, cell: Cell, send: Send) -> None:
        async with self.lock:
            try:
                if self.is_removed:
                    raise RuntimeError("the context was removed")
                if self.kernel and not await self.kernel.is_alive():
                    await send(printed("stderr", "The kernel had ended. This is a new one, without its variables.\n"))
                    await self.stop()
                if self.kernel is None:
                    await self.start()
                await self.prepare(cell.variables)
                self.cells_run += 1
                await send({"type": "number_of_executions", "execution_count": self.cells_run})
                assert self.kernel
                await self.kernel.run(cell.code, send, is_users=True)
            except KernelDied as death:
                await send(error("ContextRestarting", str(death)))
                await self.stop()
            except (RuntimeError, OSError) as failure:
                await send(error("ContextFailed", str(failure)))

    async def prepare(self, variables: dict[str, str]) -> None:
        """Sets the variables that differ from the last cell's, and reseeds a kernel that finds itself in a copy."""
        names = [name for name in self.variables | variables if self.variables.get(name) != variables.get(name)]
        lines = [self.language.set_variable(name, variables.get(name, os.environ.get(name))) for name in names]
        machine = MACHINE_ID.read_text()
        if machine != self.seeded_in:
            start_generation()
            lines.append(self.language.reseed)
            if self.seeded_in:
                lines.append(self.language.reseed_used)
        self.variables = variables
        await self.run_own("\n".join(lines))
        self.seeded_in = machine

    async def run_own(self, code: str) -> None:
        """Runs code that is not the user's: it shows nothing, is not counted, and must succeed."""
        failures = []

        async def note(output: Output) -> None:
            if output["type"] == "error":
                failures.append(f"{output['name']}: {output['value']}")

        if code and self.kernel:
            await self.kernel.run(code, note, is_users=False)
        if failures:
            raise RuntimeError(f"the {self.language.name} kernel cannot be prepared: {failures[0]}")

    async def start(self) -> None:
        """Replaces the kernel. The caller holds the lock."""
        await self.stop()
        self.kernel = Kernel(self.language)
        self.variables = {}
        self.seeded_in = ""
        self.cells_run = 0
        try:
            await self.kernel.start(self.cwd)
            await self.run_own(self.language.start)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        """The caller holds the lock."""
        if kernel := self.kernel:
            self.kernel = None
            await kernel.stop()
            kernel.close()

    async def restart(self) -> None:
        await self.end_cell()
        async with self.lock:
            if not self.is_removed:
                await self.start()

    async def remove(self) -> None:
        self.is_removed = True
        await self.end_cell()
        async with self.lock:
            await self.stop()

    async def end_cell(self) -> None:
        """Kills the kernel if a cell is running, which would otherwise keep the lock."""
        if self.kernel and self.kernel.request:
            await self.kernel.stop()


class Contexts:
    def __init__(self) -> None:
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}

    async def create(self, language: str | None, cwd: str | None) -> Context:
        context = Context(languages.find(language), os.path.join(HOME, cwd) if cwd else HOME)
        if not os.path.isdir(context.cwd):
            raise Refusal(f"there is no folder {context.cwd}")
        await context.restart()
        self.by_id[context.id] = context
        return context

    def default(self, language: str | None) -> Context:
        """The context of a cell that names none. A new one starts its kernel with its first cell."""
        found = languages.find(language)
        if found.name not in self.defaults or self.defaults[found.name].is_removed:
            context = self.defaults[found.name] = Context(found, HOME)
            self.by_id[context.id] = context
        return self.defaults[found.name]

    async def remove(self, context: Context) -> None:
        del self.by_id[context.id]
        await context.remove()

    async def warm_up(self) -> None:
        """Starts the default kernels, and has each do once what a first cell would."""
        start_generation()
        for language in [languages.PYTHON, languages.JAVASCRIPT, languages.BASH]:
            context = self.default(language.name)
            await context.restart()
            await context.run_own(language.warm_up)
            await context.run_own(language.reseed)
