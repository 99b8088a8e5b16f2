"""The Python client, as pip has installed it from the checkout."""

import asyncio
import contextlib
import io
import os
import random
import socket
import subprocess
import sys
import tarfile
import threading
from urllib.parse import urlsplit

import pytest
from conftest import APP, MODEL, ROOT, URL
from rewarm_client import AsyncClient, Client, RewarmError

TOKEN = os.environ["E2B_API_KEY"]
NOISE = random.Random(1).randbytes(600_000)
SESSION = {"subject": {"image": "app"}, "model": "anthropic/scripted"}


@pytest.fixture(scope="module")
def client():
    with Client(URL + "/", TOKEN + "\n") as client:
        yield client


@pytest.fixture(scope="module")
def vm(client):
    vm = client.lease(**APP)["id"]
    yield vm
    client.remove_vm(vm)


def failure(call):
    with pytest.raises(RewarmError) as raised:
        call()
    return raised.value.code, raised.value.status


def output(events, channel="stdout"):
    return b"".join(event["data"] for event in events if event["type"] == channel)


def archive_of(name, content):
    archive, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(content)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()


def test_every_operation_has_a_method(admin):
    paths = admin.ok("GET", "/v1/openapi.json")["paths"].values()
    operations = {operation["operationId"].lower() for path in paths for operation in path.values()}
    for kind in Client, AsyncClient:
        assert operations - {name.removesuffix("_chunks").replace("_", "") for name in dir(kind)} == set()


def test_lists_are_paged_and_a_key_makes_a_repeat_harmless(client, vm):
    users = [client.create_token(user=user)["user"] for user in ("a", "b", "c")]
    assert [token["user"] for token in client.iter_tokens(limit=1)] == [None, *users]
    assert len(client.list_tokens(limit=2)["items"]) == 2
    first, again = (client.start_command(vm, argv=["true"], idempotency_key="once")["id"] for _ in range(2))
    assert first == again


def test_files_travel_as_bytes_whatever_their_names(client, vm):
    path = "/tmp/a b/é?&#%2F"
    for content in NOISE, io.BytesIO(NOISE):
        assert client.write_file(vm, content, path=path)["size"] == len(NOISE)
    assert client.read_file(vm, path=path) == b"".join(client.read_file_chunks(vm, path=path)) == NOISE
    assert client.write_file(vm, b"", path="/tmp/empty")["size"] == 0
    with client.download_stream(vm, path=path) as stream:
        tar = tarfile.open(fileobj=io.BytesIO(output(stream, "archive")))
    assert tar.extractfile(tar.next()).read() == NOISE


def test_a_stream_carries_bytes_both_ways(client, vm):
    with client.exec_stream(vm, argv=["sh", "-c", "cat; echo warned >&2; exit 3"]) as stream:
        stream.send(NOISE)
        stream.send(b"")
        stream.send(io.BytesIO(b"more"))
        stream.close_input()
        events = list(stream)
    assert events[0]["type"] == "attached"
    assert [output(events), output(events, "stderr"), stream.result()["status"]] == [NOISE + b"more", b"warned\n", 3]


def test_a_terminal_takes_sizes_and_signals(client, vm):
    script = "stty size; read line; stty size; exec sleep 600"
    with client.exec_stream(vm, argv=["sh", "-c", script], terminal={"rows": 10, "columns": 20}) as stream:

        def read_until(text):
            shown = b""
            while text not in shown:
                shown += output([next(iter(stream))])

        read_until(b"10 20")
        stream.resize(30, 40)
        stream.send(b"\n")
        read_until(b"30 40")
        stream.signal(15)
        assert stream.result()["status"] == 128 + 15


def test_leaving_a_stream_cancels_its_command(client, vm):
    with client.exec_stream(vm, argv=["yes", "601"]) as stream:
        next(event for event in stream if event["type"] == "stdout")
    wait = "while grep -qa '60[1]' /proc/[0-9]*/cmdline; do sleep 0.1; done"
    assert client.exec(vm, argv=["sh", "-c", wait], timeout="2m")["status"] == 0


def test_a_runs_files_go_before_its_input(client):
    archives = {name: archive_of(name, name.encode()) for name in ("one", "two")}
    copy_in = [{"path": "/tmp", "name": name, "bytes": len(archive)} for name, archive in archives.items()]
    with client.run_stream(**APP, command={"argv": ["cat", "/tmp/one", "-", "/tmp/two"]}, copy_in=copy_in) as run:
        run.send(b"+")
        run.close_input()
        for archive in archives.values():
            run.send_files(archive)
        assert output(run) == b"one+two"


def test_failures_have_codes(client, vm):
    def lease(client, image="app"):
        with client.lease_stream(target={"image": image}) as stream:
            stream.result()

    stranger, nobody = Client(URL, "wrong"), Client("http://127.0.0.1:1", TOKEN)
    assert failure(lambda: client.lease(target={"image": "absent"})) == ("unknown_image", 404)
    assert failure(lambda: lease(client, "absent")) == ("unknown_image", None)
    assert failure(stranger.list_vms) == failure(lambda: lease(stranger)) == ("unauthorized", 401)
    assert failure(nobody.list_vms) == failure(lambda: lease(nobody)) == ("unreachable", None)
    assert failure(lambda: client.get_vm(f"{vm}/logs"))[1] in (400, 404)
    with pytest.raises(ValueError, match="cannot be a part"):
        client.get_vm("..")
    with pytest.raises(TypeError, match="encode"):
        client.write_file(vm, "text", path="/tmp/a")
    with pytest.raises(ValueError, match="REWARM_SERVER"):
        Client("127.0.0.1:1", TOKEN)


def test_the_async_client_runs_calls_side_by_side(vm):
    async def main():
        async with AsyncClient(URL, TOKEN) as client:
            # The first command ends only once the later calls have been served.
            script = "until [ -s /tmp/go ]; do sleep 0.1; done; cat /tmp/go -"
            async with client.exec_stream(vm, argv=["sh", "-c", script]) as stream:

                async def read():
                    return output([event async for event in stream])

                reading = asyncio.create_task(read())
                await client.write_file(vm, io.BytesIO(b"go "), path="/tmp/go")
                await stream.send(NOISE)
                await stream.close_input()
                assert await reading == b"go " + NOISE
            assert vm in [each["id"] async for each in client.iter_vms()]
            with pytest.raises(RewarmError, match="not_found"):
                await client.read_file(vm, path="/absent")

    asyncio.run(main())


@contextlib.contextmanager
def relay():
    """Yields another address of the daemon, and a function that cuts the connections that are open there."""
    listener, ends = socket.create_server(("127.0.0.1", 0)), []

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", urlsplit(URL).port))
                ends.extend(pair)
                for direction in pair, pair[::-1]:
                    threading.Thread(target=copy, args=direction, daemon=True).start()

    def cut():
        while ends:
            with contextlib.suppress(OSError):
                ends.pop().shutdown(socket.SHUT_RDWR)

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", cut


def test_a_sessions_events_outlast_a_dropped_connection(client):
    session = client.start_session(**SESSION, text="RUN until [ -e /tmp/go ]; do sleep 0.1; done; echo $((6 * 7))")
    events = []
    with relay() as (address, cut), Client(address, TOKEN) as distant:
        for event in distant.session(session.id).events():
            events.append(event)
            if event["type"] == "tool_started":
                cut()
                machine = next(each["vm"] for each in events if each["type"] == "machine")
                client.write_file(machine, b"", path="/tmp/go")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert "42" in next(event["text"] for event in events if event["type"] == "tool_result")

    later = client.session(session.id, events[-1]["seq"])
    later.prompt(text="SAY again")
    assert later.wait()["turns"] == 2
    assert [event["text"] for event in later.events() if event["type"] == "prompt"] == ["SAY again"]
    assert client.diff_session(session.id) == b""
    client.close_session(session.id)
    assert "closed" in [event["type"] for event in later.events(follow=True)]
    assert b'"closed"' in b"".join(client.get_feed_chunks(session.id))


def test_the_examples_run(configure):
    def example(name, *arguments):
        environment = os.environ | {"REWARM_SERVER": URL, "REWARM_TOKEN": TOKEN}
        command = [sys.executable, ROOT / "clients/python/examples" / name, "app", *arguments]
        return subprocess.check_output(command, env=environment, text=True)

    configure(MODEL)
    assert example("command.py") == "42\nSTREAMED\nexit status 0\n"
    assert "42" in example("session.py", "RUN echo $((6 * 7))")
