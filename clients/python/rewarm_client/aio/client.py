"""The client."""

from typing_extensions import Unpack

from ..schemas import NewSessionInput
from .routes import Routes
from .session import Session


class Client(Routes):
    """A client of one daemon. Each route is a method, which raises `RewarmError` when it fails."""

    async def start_session(self, *, idempotency_key: str | None = None, **fields: Unpack[NewSessionInput]) -> Session:
        """Starts a coding session. It works on whether or not anyone follows it."""
        accepted = await self.create_session(idempotency_key=idempotency_key, **fields)
        return Session(self, accepted["id"])

    def session(self, id: str, position: int = 0) -> Session:
        """A session that exists, whose `events` start after `position`."""
        return Session(self, id, position)
