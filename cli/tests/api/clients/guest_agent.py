"""Runs in the guest: an agent on ACP's own SDK. It asks leave for two commands, and calls its model."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id="no", name="No", kind="reject_once"),
    schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once"),
]


def ask_model():
    plain = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    tls = ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")
    tls.sendall(f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: {os.environ['KEY']}\r\n\r\n".encode())
    return tls.makefile().read().splitlines()[-1]


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, cwd, **_):
        self.cwd = cwd
        return schema.NewSessionResponse(session_id="own")

    async def prompt(self, session_id, prompt, **_):
        assert "Write it down" in prompt[0].text
        for command in ["touch forbidden", "echo noted >NOTES"]:
            call = {"tool_call_id": command[:4], "title": command, "kind": "execute", "raw_input": {"command": command}}
            await self.client.session_update(
                session_id=session_id, update=schema.ToolCallStart(session_update="tool_call", **call)
            )
            answer = await self.client.request_permission(
                session_id=session_id, tool_call=schema.ToolCallUpdate(**call), options=OPTIONS
            )
            status = "failed"
            if answer.outcome.option_id == "yes":
                subprocess.run(command, shell=True, cwd=self.cwd, check=True)
                status = "completed"
            update = schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=command[:4], status=status)
            await self.client.session_update(session_id=session_id, update=update)
        text = schema.TextContentBlock(type="text", text=f"{ask_model()}, with the key {os.environ['KEY']}")
        await self.client.session_update(
            session_id=session_id, update=schema.AgentMessageChunk(session_update="agent_message_chunk", content=text)
        )
        return schema.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Agent()))
