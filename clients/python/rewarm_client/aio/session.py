"""Following and steering one coding session."""

from asyncio import sleep
from collections.abc import AsyncIterator

from typing_extensions import Unpack

from ..errors import RewarmError
from ..schemas import Accepted, NewPromptInput, SessionEvent, SessionInfo
from .routes import Routes

# The failures after which a session goes on: its daemon is restarting, or it is changing hosts.
PASSING_CODES = ("unreachable", "interrupted", "no_daemon", "moving", "database_failed")
# What a proxy answers meanwhile.
PASSING_STATUSES = (502, 503, 504)
RECONNECT_DELAYS_SECONDS = (0.1, 0.5, 1, 2, 4, 8, 15, 30)


class Session:
    """A session, and a place in its log. The client's methods, such as `diff_session`, take its `id`."""

    def __init__(self, client: Routes, id: str, position: int = 0) -> None:
        self._client = client
        self.id = id
        # The `seq` of the last event that `events` has given.
        self.position = position

    async def prompt(self, *, idempotency_key: str | None = None, **fields: Unpack[NewPromptInput]) -> Accepted:
        """Adds a prompt to the queue."""
        return await self._client.prompt(self.id, idempotency_key=idempotency_key, **fields)

    async def events(self, *, follow: bool = False) -> AsyncIterator[SessionEvent]:
        """The events after `position`, until no prompt is left or, with `follow`, the session is closed.

        If the connection drops, it tries again for a minute, and goes on with no gap or repeat.
        """
        delays = iter(RECONNECT_DELAYS_SECONDS)
        while True:
            try:
                async with self._client.watch_stream(self.id, after=self.position, follow=follow) as stream:
                    async for message in stream:
                        delays = iter(RECONNECT_DELAYS_SECONDS)
                        if message["type"] == "logged":
                            for event in message["data"]:
                                self.position = event["seq"]
                                yield event
                return
            except RewarmError as error:
                delay = next(delays, None)
                if delay is None or not (error.code in PASSING_CODES or error.status in PASSING_STATUSES):
                    raise
                await sleep(delay)

    async def wait(self) -> SessionInfo:
        """Waits until no prompt is left. The session's `outcome` then says how its last turn ended."""
        async for _ in Session(self._client, self.id, self.position).events():
            pass
        return await self._client.get_session(self.id)
