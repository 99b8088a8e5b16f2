"""Each language's Jupyter kernel, and the code that prepares it for a cell."""

import json
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent


class Refusal(Exception):
    """A request that cannot be carried out as it is."""


@dataclass(frozen=True)
class Language:
    name: str
    # Starts the kernel.
    argv: list[str]
    # Code that gives a variable a value, or removes it if that is None.
    set_variable: Callable[[str, str | None], str]
    # Code that gives each random generator a seed from the system.
    reseed: str
    # Code for the generators that the template has never used. It runs in a copy of a kernel that has run cells.
    reseed_used: str = ""
    # Code for every new kernel.
    start: str = ""
    # Code for the default kernel, before the snapshot.
    warm_up: str = ""
    interrupt_mode: str = "signal"
    # How long after an interrupt a cell may go on before its kernel is killed.
    interrupt_patience_s: float = math.inf
    # Whether the kernel may say that it is idle before it has sent all of a cell's output.
    has_late_output: bool = False
    env: dict[str, str] = field(default_factory=dict)
    variable_name: str = r"[^=\0]+"

    def check_variables(self, variables: dict[str, str]) -> None:
        for name, value in variables.items():
            if not re.fullmatch(self.variable_name, name) or "\0" in value:
                raise Refusal(f"{self.name} cannot have the variable {name!r} with this name or value")


def set_in_python(name: str, value: str | None) -> str:
    call = f"pop({name!r}, None)" if value is None else f"update({ {name: value}!r})"
    return f"__import__('os').environ.{call}"


def set_in_javascript(name: str, value: str | None) -> str:
    if value is None:
        return f"Deno.env.delete({json.dumps(name)});"
    return f"Deno.env.set({json.dumps(name)}, {json.dumps(value)});"


def set_in_bash(name: str, value: str | None) -> str:
    if value is None:
        return f"unset {name}"
    # The kernel types code into a terminal, where a tab or a control character would be a key.
    escaped = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in value.encode())
    return f"export {name}=$'{escaped}'"


PYTHON = Language(
    "python",
    [sys.executable, "-Xfrozen_modules=off", str(HERE / "python_kernel.py"), "-f", "{connection_file}"],
    set_in_python,
    reseed="__import__('rewarm_kernel').reseed()",
    warm_up="__import__('rewarm_kernel').warm_up()",
)

JAVASCRIPT = Language(
    "javascript",
    ["deno", "jupyter", "--kernel", "--conn", "{connection_file}"],
    set_in_javascript,
    reseed="globalThis[Symbol.for('rewarm.reseed')]();",
    reseed_used="await globalThis[Symbol.for('rewarm.exhaust')]();",
    start=(HERE / "javascript_kernel.js").read_text(),
    warm_up="console.log([1, 'two'].join()); await Promise.resolve({ three: 3 })",
    interrupt_mode="message",
    # Deno interrupts code that computes, but not code that awaits.
    interrupt_patience_s=8,
    has_late_output=True,
    env={"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1"},
)

BASH = Language(
    "bash",
    [sys.executable, "-Xfrozen_modules=off", "-P", "-m", "bash_kernel", "-f", "{connection_file}"],
    set_in_bash,
    reseed="RANDOM=$SRANDOM",
    warm_up="echo",
    variable_name=r"[A-Za-z_][A-Za-z0-9_]*",
)

TYPESCRIPT = replace(JAVASCRIPT, name="typescript")

BY_NAME = {language.name: language for language in [PYTHON, JAVASCRIPT, TYPESCRIPT, BASH]}
ALIASES = {"": "python", "js": "javascript", "ts": "typescript"}


def find(name: str | None) -> Language:
    wanted = (name or "").strip().lower()
    language = BY_NAME.get(ALIASES.get(wanted, wanted))
    if language is None:
        raise Refusal(f"rewarm does not support the language {wanted!r}; it has {', '.join(BY_NAME)}")
    return language
