"""Counts visits in Redis."""

import redis

client = redis.Redis(decode_responses=True)


def visit(page: str) -> int:
    """Counts a visit to a page, and returns how many it has had."""
    return client.incr(f"visits:{page}")


def forget(page: str) -> None:
    """Starts a page's count again."""
    client.delete(f"visits:{page}")
