"""One Jupyter kernel, whose messages become the outputs of E2B's protocol."""

import asyncio
import os
import queue
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import zmq
import zmq.asyncio
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from languages import Language

Output = dict[str, Any]
Send = Callable[[Output], Awaitable[None]]

START_TIMEOUT_S = 600
# How often a silent kernel is checked for having died.
LIFE_CHECK_INTERVAL_S = 1
# An interrupt is lost if it comes before the code has started, so it is repeated.
INTERRUPT_INTERVAL_S = 5

# A result's fields, by media type. Any other type goes into `extra`.
FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}

sockets = zmq.asyncio.Context()
# With a limit, a kernel would drop output while a client is behind.
sockets.setsockopt(zmq.RCVHWM, 0)


class KernelDied(RuntimeError):
    """The kernel's process has ended."""


class OneSpec(KernelSpecManager):
    """Answers every name with one language's kernel."""

    def __init__(self, language: Language) -> None:
        super().__init__()
        self.spec = KernelSpec(argv=language.argv, env=language.env, interrupt_mode=language.interrupt_mode)

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return self.spec


def result(data: dict[str, Any], is_main: bool) -> Output:
    fields = {FIELDS[kind]: value for kind, value in data.items() if kind in FIELDS}
    text = fields.get("text", "")
    # E2B shows a string without the quotes of its representation.
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        fields["text"] = text[1:-1]
    extra = {kind: value for kind, value in data.items() if kind not in FIELDS}
    return {"type": "result", "is_main_result": is_main, "extra": extra, **fields}


def printed(stream: str, text: str) -> Output:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error(name: str, value: str, traceback: str = "") -> Output:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def output_of(message: dict[str, Any]) -> Output | None:
    content = message["content"]
    match message["msg_type"]:
        case "stream":
            return printed(content["name"], content["text"])
        case "execute_result" | "display_data" as kind:
            return result(content["data"], is_main=kind == "execute_result")
        case "error":
            return error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    return None


class Kernel:
    def __init__(self, language: Language) -> None:
        self.language = language
        self.manager = AsyncKernelManager(kernel_name=language.name, kernel_spec_manager=OneSpec(language))
        # The request that the kernel has yet to finish, if any.
        self.request: str | None = None
        # While a cell's late output is awaited: the text that will follow it, and the request that asks for that.
        self.marker = ""
        self.marker_request: str | None = None
        self.channels: list[AsyncZMQSocketChannel] = []

    async def start(self, cwd: str) -> None:
        await self.manager.start_kernel(cwd=cwd, env=dict(os.environ, PWD=cwd))
        self.client = self.manager.client(context=sockets)
        self.client.start_channels(stdin=False, hb=False, control=False)
        self.channels = [self.client.shell_channel, self.client.iopub_channel]
        await self.client.wait_for_ready(START_TIMEOUT_S)

    async def is_alive(self) -> bool:
        return bool(await self.manager.is_alive())

    async def stop(self) -> None:
        """Ends its processes. A cell that is running learns of that at its next check."""
        if self.manager.has_kernel:
            await self.manager.shutdown_kernel(now=True)

    def close(self) -> None:
        """Closes its sockets, which no cell may be using."""
        for channel in self.channels:
            channel.stop()

    async def run(self, code: str, send: Send, is_users: bool) -> None:
        """Runs code to its end. If `send` fails or this is cancelled, the code is interrupted first."""
        self.request = self.client.execute(code, store_history=is_users, allow_stdin=False, stop_on_error=False)
        try:
            while self.request:
                if output := await self.next_output():
                    await send(output)
        except (asyncio.CancelledError, ConnectionError):
            with suppress(KernelDied):
                # The cell that prepares for another is short, and must take effect whole.
                await self.finish(interrupts=is_users)
            raise

    async def finish(self, interrupts: bool) -> None:
        """Waits for the end of the request, and drops its output."""
        started = time.monotonic()
        next_interrupt = started
        while self.request:
            if interrupts and time.monotonic() - started > self.language.interrupt_patience_s:
                await self.stop()
            elif interrupts and not self.marker and time.monotonic() >= next_interrupt and await self.is_alive():
                await self.manager.interrupt_kernel()
                next_interrupt = time.monotonic() + INTERRUPT_INTERVAL_S
            await self.next_output()

    async def next_output(self) -> Output | None:
        """Takes one message, or waits a while for one."""
        try:
            message = await self.client.get_iopub_msg(timeout=LIFE_CHECK_INTERVAL_S)
        except queue.Empty:
            if not await self.is_alive():
                raise KernelDied("the kernel has ended, and its variables are lost") from None
            return None
        parent = message["parent_header"].get("msg_id")
        output = output_of(message)
        if self.marker and output and self.marker in output.get("text", ""):
            await self.end_request()
        elif self.marker and parent == self.marker_request:
            # An interrupt that was meant for the cell may have hit the marker.
            if output and output["type"] == "error":
                self.ask_for_marker()
                return None
            # Late output can carry the name of the next request.
            return output
        elif parent == self.request and message["content"].get("execution_state") != "idle":
            return output
        elif parent == self.request and self.language.has_late_output:
            self.ask_for_marker()
        elif parent == self.request:
            await self.end_request()
        return None

    def ask_for_marker(self) -> None:
        """Output keeps its order, so all of the cell's has come once the result of a later one has."""
        self.marker = uuid.uuid4().hex
        self.marker_request = self.client.execute(f"'{self.marker}'", store_history=False, stop_on_error=False)

    async def end_request(self) -> None:
        self.request = None
        self.marker = ""
        # Replies only repeat what was published, and would pile up.
        while await self.client.shell_channel.msg_ready():
            await self.client.get_shell_msg()
