"""Starts a session on an image, with a prompt, and prints what its tools answer. It uses the daemon's model."""

import asyncio
import sys

from rewarm_client import AsyncClient


async def main(image: str, prompt: str) -> None:
    async with AsyncClient() as client:
        session = await client.start_session(subject={"image": image}, text=prompt)
        async for event in session.events():
            if event["type"] == "tool_result":
                print(event["text"])
        print((await session.wait())["outcome"])


asyncio.run(main(*sys.argv[1:]))
