"""A typed client for rewarm's HTTP API. Requests and answers are plain dictionaries, whose types are in `schemas`."""

from . import schemas
from .aio.client import Client as AsyncClient
from .aio.session import Session as AsyncSession
from .aio.stream import Stream as AsyncStream
from .errors import RewarmError
from .messages import Event, Output
from .sync.client import Client
from .sync.session import Session
from .sync.stream import Stream

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncStream",
    "Client",
    "Event",
    "Output",
    "RewarmError",
    "Session",
    "Stream",
    "schemas",
]
