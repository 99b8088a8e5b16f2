"""Sending requests, over HTTP and WebSockets."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import httpx
from typing_extensions import Self
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ..errors import RewarmError, interrupted, refusal, unreachable
from ..messages import MAX_INPUT_BYTES, as_file
from ..request import Request
from .stream import Stream

CONNECT_TIMEOUT_SECONDS = 10
# The daemon cancels the work as soon as it hears of a close, so its answer is not worth a long wait.
CLOSE_TIMEOUT_SECONDS = 1


class Transport:
    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float | None = None) -> None:
        """`url` and `token` default to `REWARM_SERVER` and `REWARM_TOKEN`.

        `timeout` is how many seconds the daemon may be silent, streams aside. By default there is no limit, since a
        lease may wait for a build.
        """
        self.url = (url or os.environ.get("REWARM_SERVER", "")).rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise ValueError("give the daemon's http:// or https:// address, or set REWARM_SERVER")
        token = (os.environ.get("REWARM_TOKEN", "") if token is None else token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("give a token from `rewarm token create`, or set REWARM_TOKEN")
        self._headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.AsyncClient(
            headers=self._headers,
            timeout=httpx.Timeout(timeout, connect=CONNECT_TIMEOUT_SECONDS),
            # Each long request has a connection to itself, and must not keep another call waiting for one.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def close(self) -> None:
        """Closes the idle connections. VMs and sessions live on."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _chunks(self, request: Request) -> AsyncIterator[bytes]:
        exchange = self._http.stream(
            request.method,
            self.url + request.path,
            params={name: value for name, value in request.query.items() if value is not None},
            headers={} if request.idempotency_key is None else {"Idempotency-Key": request.idempotency_key},
            json=request.body,
            content=None if request.content is None else _pieces(as_file(request.content)),
        )
        try:
            async with exchange as response:
                if not response.is_success:
                    raise refusal(response.status_code, await response.aread())
                async for chunk in response.aiter_bytes():
                    yield chunk
        except (httpx.ConnectError, httpx.ConnectTimeout) as cause:
            raise unreachable(self.url, cause) from cause
        except httpx.TransportError as cause:
            raise interrupted(cause) from cause

    async def _bytes(self, request: Request) -> bytes:
        return b"".join([chunk async for chunk in self._chunks(request)])

    async def _json(self, request: Request) -> Any:
        answer = await self._bytes(request)
        try:
            return json.loads(answer)
        except ValueError as cause:
            raise RewarmError("internal", f"the answer of {self.url} is not JSON") from cause

    async def _items(self, request: Request) -> AsyncIterator[Any]:
        while True:
            page = await self._json(request)
            for item in page["items"]:
                yield item
            if page["next"] is None:
                return
            request = replace(request, query={**request.query, "cursor": page["next"]})

    @asynccontextmanager
    async def _stream(self, request: Request) -> AsyncIterator[Stream[Any]]:
        async with AsyncExitStack() as stack:
            try:
                opening = connect(
                    "ws" + self.url.removeprefix("http") + request.path,
                    additional_headers=self._headers,
                    compression=None,
                    open_timeout=CONNECT_TIMEOUT_SECONDS,
                    close_timeout=CLOSE_TIMEOUT_SECONDS,
                    # The answer to a ping waits behind any output that the caller has not read yet.
                    ping_timeout=None,
                    max_size=None,
                )
                socket = await stack.enter_async_context(opening)
                await socket.send(json.dumps({} if request.body is None else request.body))
            except InvalidStatus as cause:
                raise refusal(cause.response.status_code, cause.response.body or b"") from None
            except (OSError, WebSocketException) as cause:
                raise unreachable(self.url, cause) from cause
            yield Stream(socket)


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    while piece := file.read(MAX_INPUT_BYTES):
        yield piece
