"""How calls fail."""

from __future__ import annotations

import json

from .schemas import Code


class RewarmError(Exception):
    """A request that the daemon refused or could not carry out, or that got no answer.

    A newer daemon may give a `code` that is not listed. `status` is None unless the failure was an HTTP answer.
    """

    def __init__(self, code: Code, message: str, status: int | None = None) -> None:
        super().__init__(code, message, status)
        self.code = code
        self.message = message
        self.status = status

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def refusal(status: int, body: bytes | bytearray) -> RewarmError:
    """The error in an HTTP answer, which may be a proxy's."""
    try:
        failure = json.loads(body)
        return RewarmError(failure["code"], failure["message"], status)
    except (ValueError, KeyError, TypeError):
        return RewarmError("internal", f"the server answered {status}", status)


def unreachable(url: str, cause: Exception) -> RewarmError:
    """The request was not sent, so it is safe to send again."""
    return RewarmError("unreachable", f"{url} does not answer: {str(cause) or type(cause).__name__}")


def interrupted(cause: Exception) -> RewarmError:
    return RewarmError("interrupted", f"the daemon went away: {str(cause) or type(cause).__name__}")
