"""What travels on a stream, apart from how it is sent."""

import json
from collections import deque
from io import BytesIO, TextIOBase
from typing import BinaryIO, Literal, TypeAlias, TypedDict

from .schemas import Notice, StreamEvent

# The most that one message of input may hold.
MAX_INPUT_BYTES = 256 * 1024


class Output(TypedDict):
    """A piece of standard output, of standard error, or of a tar stream. It may end within a character."""

    type: Literal["stdout", "stderr", "archive"]
    data: bytes


Event: TypeAlias = StreamEvent | Notice | Output

CHANNELS: dict[bytes, Literal["stdout", "stderr", "archive"]] = {b"\1": "stdout", b"\2": "stderr", b"\3": "archive"}


def decode(message: str | bytes) -> Event | None:
    """Returns None for output on a channel that only a newer daemon has."""
    if isinstance(message, str):
        event: Event = json.loads(message)
        return event
    channel = CHANNELS.get(message[:1])
    return Output(type=channel, data=message[1:]) if channel else None


def as_file(data: bytes | BinaryIO) -> BinaryIO:
    if isinstance(data, (str, TextIOBase)):
        raise TypeError("this takes bytes or a binary file, so encode the text first")
    return BytesIO(data) if isinstance(data, (bytes, bytearray, memoryview)) else data


class Outbox:
    """Input that waits for the daemon, which asks for one message at a time."""

    def __init__(self) -> None:
        self.is_wanted = False
        self.is_closed = False
        self._sources: deque[BinaryIO] = deque()

    def add(self, data: bytes | BinaryIO) -> None:
        if self.is_closed:
            raise ValueError("the stream's input is closed")
        self._sources.append(as_file(data))

    def take(self) -> bytes | str | None:
        """The message to send now, if any. None holds parts of two sources."""
        while self.is_wanted and self._sources:
            if piece := self._sources[0].read(MAX_INPUT_BYTES):
                self.is_wanted = False
                return piece
            self._sources.popleft()
        # The end waits until input is wanted too. Sent sooner, it would also end the files that come first.
        if self.is_wanted and self.is_closed:
            self.is_wanted = False
            return json.dumps({"type": "close_input"})
        return None
