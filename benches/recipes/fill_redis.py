"""Gives Redis 2 GiB of random values, each starting with its own key."""

import random

import redis

VALUE = 64_000

generator = random.Random(0)
pool = generator.randbytes(64 << 20)
client = redis.Redis()
for batch in range((2 << 30) // (VALUE * 64) + 1):
    values: dict[str | bytes, bytes] = {}
    for number in range(batch * 64, batch * 64 + 64):
        start = generator.randrange(len(pool) - VALUE)
        values[f"key:{number}"] = f"key:{number}".encode() + pool[start : start + VALUE]
    client.mset(values)
