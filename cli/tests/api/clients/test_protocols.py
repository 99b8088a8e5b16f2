"""`rewarm mcp` and `rewarm acp`, each driven by its protocol's own SDK."""

import asyncio
import json
import os
from pathlib import Path

import acp
import mcp
import pytest
from acp import schema
from conftest import URL

REWARM = os.environ["REWARM"]
APP = Path.home() / "app"


def mcp_client(mode, **variables):
    server = mcp.StdioServerParameters(command=REWARM, args=["mcp"], env=dict(os.environ) | variables, cwd=APP)
    return mcp.Client(server, mode=mode)


async def call(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert bool(result.is_error) == fails, result
    return result.content[0].text


def test_an_mcp_client_leases_works_snapshots_and_forks():
    async def work():
        async with mcp_client("auto") as client:
            vm = json.loads(await call(client, "lease", target="."))["vm"]
            await call(client, "write_file", vm=vm, path="new/a&b $x.txt", content="é\n" + "x" * 70_000)
            assert await call(client, "list_folder", vm=vm, path="new") == "/workspace/new/a&b $x.txt\n"
            text = await call(client, "read_file", vm=vm, path="new/a&b $x.txt")
            assert text.startswith("é\nx") and text.endswith("go on at offset 65536]")
            assert await call(client, "read_file", vm=vm, path="new/a&b $x.txt", offset=70_000) == "xxx"

            snapshot = json.loads(await call(client, "snapshot", vm=vm))["snapshot"]
            copies = [
                json.loads(await call(client, "lease", target=snapshot)),
                *json.loads(await call(client, "fork", vm=vm)),
            ]
            for copy in copies:
                done = json.loads(await call(client, "exec", vm=copy["vm"], command="ls new; cat; exit 2", stdin="in"))
                assert (done["stdout"], done["status"]) == ("a&b $x.txt\nin", 2)
                await call(client, "remove", vm=copy["vm"])
            assert [each["vm"] for each in json.loads(await call(client, "list"))["vms"]] == [vm]
            assert "No such file" in await call(client, "read_file", fails=True, vm=vm, path="missing")
            assert "within the folder" in await call(client, "lease", fails=True, target="..")

    asyncio.run(work())


def test_an_mcp_client_from_before_the_handshake_was_dropped_uses_a_remote_daemon(admin):
    async def work():
        async with mcp_client("legacy", REWARM_SERVER=URL, REWARM_TOKEN=admin.member("first").token) as client:
            assert {"lease", "exec", "snapshot", "fork"} <= {tool.name for tool in (await client.list_tools()).tools}
            listed = json.loads(await call(client, "list"))
            assert listed["vms"] == [] and listed["images"][0]["image"] == "app"

    asyncio.run(work())


class Editor:
    def __init__(self):
        self.updates, self.saw_call = [], asyncio.Event()

    async def session_update(self, update, **_):
        self.updates.append(update)
        if update.session_update == "tool_call":
            self.saw_call.set()

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def start(self, admin):
        variables = dict(os.environ, REWARM_SERVER=URL, REWARM_TOKEN=admin.token, REWARM_MODEL="anthropic/scripted")
        return acp.spawn_agent_process(self, REWARM, "acp", "app", env=variables)


def test_an_editor_prompts_cancels_and_loads_a_session(admin):
    def said(text):
        return [schema.TextContentBlock(type="text", text=text)]

    async def work():
        editor = Editor()
        async with editor.start(admin) as (agent, _):
            assert (await agent.initialize(protocol_version=1)).agent_capabilities.load_session
            session = (await agent.new_session(cwd=str(APP), mcp_servers=[])).session_id
            link = schema.ResourceContentBlock(type="resource_link", name="web.py", uri=(APP / "web.py").as_uri())
            assert (
                await agent.prompt(session_id=session, prompt=[link, *said("\nRUN echo $((6 * 7))")])
            ).stop_reason == "end_turn"
            [started], [ended] = editor.of("tool_call"), editor.of("tool_call_update")
            assert (started.kind, ended.tool_call_id, ended.status) == ("execute", started.tool_call_id, "completed")
            assert ended.content[0].content.text.startswith("42\n")
            assert "".join(chunk.content.text for chunk in editor.of("agent_message_chunk")) == "Done."

            editor.saw_call.clear()
            turn = asyncio.create_task(agent.prompt(session_id=session, prompt=said("RUN sleep 999")))
            await asyncio.wait_for(editor.saw_call.wait(), 180)
            await agent.cancel(session_id=session)
            assert (await turn).stop_reason == "cancelled"

        editor = Editor()
        async with editor.start(admin) as (agent, _):
            await agent.initialize(protocol_version=1)
            await agent.load_session(cwd=str(APP), session_id=session, mcp_servers=[])
            assert [chunk.content.text for chunk in editor.of("user_message_chunk")] == [
                "`web.py`\nRUN echo $((6 * 7))",
                "RUN sleep 999",
            ]
            assert (await agent.prompt(session_id=session, prompt=said("Thanks"))).stop_reason == "end_turn"
            with pytest.raises(acp.RequestError, match="empty"):
                await agent.prompt(session_id=session, prompt=said(" "))

    asyncio.run(work())
