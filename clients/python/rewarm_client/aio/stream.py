"""A long request over a WebSocket."""

import json
from asyncio import Lock
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import BinaryIO, Generic, TypeVar, cast

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ..errors import RewarmError, interrupted
from ..messages import Event, Outbox, decode
from ..schemas import Control

Result = TypeVar("Result")


class Stream(Generic[Result]):
    """Iterate over it for its events, and then take its `result`. Leaving its `with` block sooner cancels the work.

    Input is queued, and goes out while the stream is being read, as fast as the daemon takes it.
    """

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._input = Outbox()
        self._files = Outbox()
        # Keeps input in order when one caller sends while another reads.
        self._sending = Lock()
        self._is_done = False
        self._result: object = None
        self._failure: RewarmError | None = None

    async def send(self, data: bytes | BinaryIO) -> None:
        """Queues standard input. A file is read as its contents are needed, so it must stay open."""
        self._input.add(data)
        await self._flush()

    async def send_files(self, archive: bytes | BinaryIO) -> None:
        """Queues the tar stream of a run's next `copy_in`."""
        self._files.add(archive)
        await self._flush()

    async def close_input(self) -> None:
        """Ends standard input, after all that is queued."""
        self._input.is_closed = True
        await self._flush()

    async def signal(self, number: int) -> None:
        """Signals the command's process group."""
        await self._control({"type": "signal", "signal": number})

    async def resize(self, rows: int, columns: int) -> None:
        """Gives the command's terminal a new size."""
        await self._control({"type": "resize", "rows": rows, "columns": columns})

    async def result(self) -> Result:
        """Waits for the end, and drops the events that have not been read."""
        async for _ in self:
            pass
        return cast(Result, self._result)

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not self._is_done:
            if self._failure:
                raise self._failure
            try:
                event = decode(await self._socket.recv())
            except ConnectionClosed as cause:
                raise interrupted(cause) from cause
            if event is None:
                continue
            if event["type"] == "done":
                self._result = event["data"]
                self._is_done = True
            elif event["type"] == "failed":
                self._failure = RewarmError(event["data"]["code"], event["data"]["message"])
            elif event["type"] == "input_wanted":
                self._input.is_wanted = True
                await self._flush()
            elif event["type"] == "files_wanted":
                self._files.is_wanted = True
                await self._flush()
            else:
                yield event

    async def _flush(self) -> None:
        async with self._sending:
            if message := self._files.take() or self._input.take():
                await self._transmit(message)

    async def _control(self, control: Control) -> None:
        await self._transmit(json.dumps(control))

    async def _transmit(self, message: bytes | str) -> None:
        # The work may have ended. Reading then gives its result, or the reason why there is none.
        with suppress(ConnectionClosed):
            await self._socket.send(message)
