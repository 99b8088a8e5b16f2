"""E2B's Python SDK, as its own documentation uses it."""

import asyncio
import datetime
import io
import random
import socket
import time

import e2b
import httpx
import pytest
from conftest import URL, eventually
from e2b import Sandbox
from websockets.sync.client import connect

GATEWAY = "10.213.77.1"


@pytest.fixture(scope="module")
def box():
    with Sandbox.create("app", timeout=3000, envs={"SHARED": "a b", "BOTH": "old"}) as box:
        yield box


def listed(**query):
    pages, ids = Sandbox.list(query=e2b.SandboxQuery(**query), limit=1), []
    while pages.has_next:
        ids += [info.sandbox_id for info in pages.next_items()]
    return ids


def seconds_left(box):
    return box.get_info().end_at.timestamp() - time.time()


def visit(host, path="/", method="GET", headers=None, **options):
    """Not every resolver knows that names under localhost are this host."""
    return httpx.request(method, URL + path, headers={"Host": host} | (headers or {}), timeout=120, **options)


def test_commands_have_their_variables_user_folder_and_status(box):
    lines = []
    done = box.commands.run(
        'echo "$SHARED $BOTH $USER $PWD ${PATH%%:*}"; echo é >&2', envs={"BOTH": "new"}, on_stdout=lines.append
    )
    assert (done.stdout, done.stderr, done.exit_code) == ("a b new dev /workspace /opt/own\n", "é\n", 0)
    assert "".join(lines) == done.stdout
    assert box.commands.run("id -un; pwd; cat", user="root", cwd="/tmp").stdout == "root\n/tmp\n"
    assert len(box.commands.run("head -c 3000000 /dev/zero").stdout) == 3_000_000
    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("echo why >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stderr) == (3, "why\n")


def test_a_command_is_killed_at_its_timeout(box):
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 999", timeout=2)
    eventually(lambda: not box.commands.list())


def test_a_background_command_outlives_its_client_and_takes_input(box):
    first = box.commands.run("tr a-z A-Z", background=True, stdin=True, envs={"OWN": "1"}, timeout=0)
    first.disconnect()
    [info] = box.commands.list()
    assert (info.pid, info.args[-1], info.envs) == (first.pid, "tr a-z A-Z", {"OWN": "1"})
    again = box.commands.connect(first.pid)
    box.commands.send_stdin(first.pid, "one ")
    box.commands.stream_input(first.pid, ["two ", b"three"])
    box.commands.close_stdin(first.pid)
    assert again.wait().stdout == "ONE TWO THREE"

    sleeper = box.commands.run("sleep 999", background=True)
    assert sleeper.kill()
    with pytest.raises(e2b.CommandExitException):
        sleeper.wait()
    assert not sleeper.kill()


def test_a_terminal_is_resized_and_typed_into(box):
    terminal, seen = box.pty.create(e2b.PtySize(rows=24, cols=80), timeout=0), []
    box.pty.resize(terminal.pid, e2b.PtySize(rows=50, cols=132))
    box.pty.send_stdin(terminal.pid, b"stty size; echo ${PATH%%:*}; exit\n")
    terminal.wait(on_pty=seen.append)
    assert b"50 132\r\n/opt/own\r\n" in b"".join(seen)


def test_every_file_call(box):
    files, noise = box.files, random.Random(1).randbytes(3 << 20)
    assert files.write("deep/a b&é.txt", "text").path == "/workspace/deep/a b&é.txt"
    files.write_files([{"path": "deep/er/empty", "data": ""}, {"path": "~/own", "data": b"\0"}])
    assert files.read("deep/a b&é.txt") == "text"
    assert files.read("/home/dev/own", format="bytes") == b"\0"
    for data, options in [(noise, {}), (io.BytesIO(noise), {}), (noise, {"gzip": True})]:
        files.write("/tmp/noise", data, **options)
        assert b"".join(files.read("/tmp/noise", format="stream")) == noise
        files.remove("/tmp/noise")

    assert [entry.name for entry in files.list("deep")] == ["a b&é.txt", "er"]
    assert len(files.list("deep", depth=2)) == 3
    info = files.get_info("deep/a b&é.txt")
    assert (info.type, info.size, info.owner, info.permissions) == (e2b.FileType.FILE, 4, "dev", "-rw-r--r--")
    assert abs(info.modified_time.timestamp() - time.time()) < 3600
    assert files.make_dir("made/below") and not files.make_dir("made/below")
    assert files.rename("deep", "made/moved").type == e2b.FileType.DIR
    assert files.exists("made/moved/er") and not files.exists("deep")
    files.remove("made")

    for call in [files.read, files.list, files.get_info]:
        with pytest.raises(e2b.FileNotFoundException):
            call("made")
    with pytest.raises(e2b.SandboxException, match="ermission denied"):
        files.write("/etc/own", "text")
    with pytest.raises(e2b.InvalidArgumentException):
        files.read("/tmp")
    files.write("/etc/own", "text", user="root")


def test_a_signed_url_opens_one_file_in_one_way(box):
    assert httpx.post(box.upload_url("/tmp/signed"), files={"file": ("/tmp/other", b"up")}, timeout=120).is_success
    url = box.download_url("/tmp/signed", use_signature_expiration=600)
    assert httpx.get(url, timeout=120).text == "up"
    assert httpx.post(url, content=b"over").status_code == 401
    assert httpx.get(url.replace("signed", "other")).status_code == 401
    assert httpx.get(url + "&username=root").status_code == 401
    assert httpx.get(box.download_url("/tmp/signed", use_signature_expiration=-5)).status_code == 401


def test_a_links_target_is_absolute_and_an_old_link_to_a_file_says_that_it_has_expired(box):
    box.commands.run("ln -s ./missing /tmp/dangling")
    assert box.files.get_info("/tmp/dangling").symlink_target == "/tmp/missing"
    refused = httpx.get(box.download_url("/etc/hostname", use_signature_expiration=-9))
    assert (refused.status_code, refused.json()["message"]) == (401, "signature is already expired")


def test_a_folder_is_watched_by_polls_and_by_a_stream(box):
    box.files.make_dir("/tmp/watched/below")
    watcher, seen = box.files.watch_dir("/tmp/watched", recursive=True), set()
    box.commands.run("cd /tmp/watched; echo >below/new; rm below/new")
    wanted = {("below/new", kind) for kind in ["create", "write", "remove"]}
    eventually(
        lambda: seen.update((event.name, event.type.value) for event in watcher.get_new_events()) or seen >= wanted
    )
    watcher.stop()

    async def by_stream():
        same, events = await e2b.AsyncSandbox.connect(box.sandbox_id), asyncio.Queue()
        watcher = await same.files.watch_dir("/tmp/watched", on_event=events.put_nowait)
        await same.files.write("/tmp/watched/streamed", "text")
        assert (await asyncio.wait_for(events.get(), 120)).name == "streamed"
        await watcher.stop()

    asyncio.run(by_stream())


def test_a_timeout_is_moved_and_then_kills_or_pauses():
    metadata = {"a&b": "c=d é+%"}
    doomed = Sandbox.create("app", metadata=metadata)
    sleeper = Sandbox.create("app", metadata=metadata, lifecycle={"on_timeout": "pause", "auto_resume": True})
    info = doomed.get_info()
    assert (info.template_id, info.metadata, info.memory_mb) == ("app", metadata, 512)
    assert info.end_at - info.started_at < datetime.timedelta(seconds=301) and seconds_left(doomed) > 100
    assert listed(metadata=metadata) == [sleeper.sandbox_id, doomed.sandbox_id]
    assert listed(metadata={"a&b": "other"}) == []

    doomed.connect(timeout=5000)
    doomed.connect(timeout=10)
    assert seconds_left(doomed) > 4000
    running = doomed.commands.run("sleep 999", background=True, timeout=0)
    doomed.set_timeout(1)
    sleeper.set_timeout(1)
    with pytest.raises(e2b.TimeoutException):
        running.wait()
    eventually(lambda: not doomed.is_running())
    assert not doomed.kill()
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(doomed.sandbox_id)

    eventually(lambda: listed(state=[e2b.SandboxState.PAUSED]) == [sleeper.sandbox_id])
    assert sleeper.commands.run("echo woke").stdout == "woke\n"
    assert seconds_left(sleeper) > 100 and sleeper.kill()


def test_memory_and_variables_survive_a_pause_a_snapshot_and_a_fork():
    first = Sandbox.create("app", envs={"KEPT": "yes"}, timeout=3000)
    pid = first.commands.run("exec sleep 9999", background=True, timeout=0).pid
    assert first.pause() and not first.pause() and not first.is_running()
    with pytest.raises(e2b.TimeoutException):
        first.commands.run("true")
    first.connect(timeout=3000)
    taken = first.create_snapshot(name="ready")
    assert first.list_snapshots().next_items() == [taken]
    for copy in [Sandbox.create(taken.snapshot_id), Sandbox.create("ready"), *first.fork(count=2), first]:
        assert copy.commands.run(f"echo $KEPT; cat /proc/{pid}/comm; mkdir /tmp/once").stdout == "yes\nsleep\n"
        assert copy.kill()
    assert Sandbox.delete_snapshot(taken.snapshot_id) and not Sandbox.delete_snapshot("ready")


def test_the_internet_is_switched_off_or_narrowed(configure):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        configure(f"network.allow_private = ['{GATEWAY}:{port}']")
        narrowed = {"deny_out": [e2b.ALL_TRAFFIC], "allow_out": [GATEWAY]}
        for options, status in [({}, 0), ({"allow_internet_access": False}, 1), ({"network": narrowed}, 0)]:
            with Sandbox.create("app", **options) as box:
                assert box.commands.run(f"(</dev/tcp/{GATEWAY}/{port}); echo $?").stdout == f"{status}\n"


def test_the_network_is_changed_while_it_runs_and_never_past_the_operators_rules(configure):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_server(("127.0.0.1", 0)) as closed:
        port, closed_port = server.getsockname()[1], closed.getsockname()[1]
        configure(f"network.allow_private = ['{GATEWAY}:{port}']")
        with Sandbox.create("app", allow_internet_access=False) as box:

            def reached():
                tries = f"for port in {port} {closed_port}; do (</dev/tcp/{GATEWAY}/$port) && echo $port; done; true"
                return [int(port) for port in box.commands.run(tries).stdout.split()]

            box.update_network({"deny_out": [e2b.ALL_TRAFFIC], "allow_out": [GATEWAY]})
            assert reached() == [port]
            box.update_network({"allow_internet_access": False})
            assert reached() == []
            box.pause()
            assert box.connect() and reached() == []
            box.update_network({})
            assert reached() == [port]


def test_metrics_follow_the_guests_work(box):
    before = box.get_metrics()[-1]
    spinning = box.commands.run("head -c 4M /dev/zero >ballast; sync; echo; while :; do :; done", background=True)
    next(iter(spinning))
    *earlier, after = box.get_metrics()
    spinning.kill()
    assert earlier[-1] == before and after.disk_used >= before.disk_used + (4 << 20)
    assert after.cpu_count == 2 and 20 < after.cpu_used_pct <= 100
    assert 0 < after.mem_used < after.mem_total < 512 << 20 and after.disk_total > 15 << 30
    assert box.get_metrics(end=before.timestamp - datetime.timedelta(seconds=5)) == []
    box.files.remove("ballast")


def test_a_port_is_previewed_with_its_token_alone_and_wakes_the_sandbox(admin):
    with Sandbox.create("app") as box:
        host, token = box.get_host(8000), {"E2B-Traffic-Access-Token": box.traffic_access_token}
        assert visit(host).status_code == visit(host, "/v1/vms", headers=dict(admin.headers)).status_code == 401
        box.pause()
        seen = visit(host, "/v1/vms?a=b", "POST", token, content=b"sent").json()
        assert (seen["path"], seen["body"]) == ("/v1/vms?a=b", "sent")
        assert box.traffic_access_token not in str(seen) and box.is_running()
        assert visit(box.get_host(8001), headers=token).status_code == 502
        plain = socket.create_connection(("127.0.0.1", httpx.URL(URL).port))
        with connect(f"ws://{host}/", sock=plain, additional_headers=token, open_timeout=120) as echo:
            echo.send("ping")
            assert echo.recv(120) == "ping"

        link = httpx.URL(admin.ok("POST", f"/v1/vms/{box.sandbox_id}/previews", {"port": 8000})["url"])
        entered = visit(link.netloc.decode(), "//elsewhere.test/?" + link.query.decode())
        assert (entered.status_code, entered.headers["location"]) == (307, "/elsewhere.test/")
        cookie = {"Cookie": "own=2; " + entered.headers["set-cookie"].split(";")[0]}
        page = visit(host, headers=cookie)
        assert (page.json()["headers"]["cookie"], page.headers["set-cookie"]) == ("own=2", "own=1; Path=/")
        assert visit(box.get_host(8001), headers=cookie).status_code == 401
        assert visit(host, headers=cookie | {"Origin": "http://8000-other.localhost"}).status_code == 401


def test_what_is_not_supported_says_so(box):
    for call in [lambda: box.update_network({"deny_out": [GATEWAY]}), lambda: Sandbox.create("app", cpu_count=8)]:
        with pytest.raises(e2b.SandboxException, match="rewarm does not support"):
            call()
    with pytest.raises(e2b.SandboxException, match="no image"):
        Sandbox.create("missing")
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create("app", api_key="e2b_" + "0" * 40)
