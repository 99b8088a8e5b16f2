"""One call of a route, apart from how it is sent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO
from urllib.parse import quote


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    # Sent as JSON.
    body: object = None
    content: bytes | BinaryIO | None = None
    idempotency_key: str | None = None


def fill(path: str, *parts: str) -> str:
    """Replaces each `{name}` in `path`, in such a way that no part can lead to another route."""
    for part in parts:
        if part in ("", ".", ".."):
            raise ValueError(f"{part!r} cannot be a part of {path}")
    escaped = (quote(part, safe="@") for part in parts)
    return re.sub(r"{\w+}", lambda _: next(escaped), path)
