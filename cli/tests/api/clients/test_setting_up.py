"""An empty installation, without a VM: its first admin, stored credentials, and builds that belong to the daemon."""

import re
from contextlib import closing

import httpx
import pytest
from conftest import eventually, refusal
from installation import MODEL_KEY, MODEL_URL, GitServer, Installation

BROKEN = {"rewarm.toml": "[biuld]\n"}


@pytest.fixture
def host():
    with closing(Installation()) as installation:
        yield installation


@pytest.fixture
def git():
    with closing(GitServer()) as server:
        yield server


def start(caller, url, **fields):
    return caller.post("/v1/running-builds", json={"source": {"url": url}} | fields)


def ended(caller, name):
    """How a first build ended."""
    eventually(lambda: not caller.ok("GET", "/v1/running-builds")["items"])
    listed = eventually(lambda: caller.ok("GET", "/v1/failed-builds")["items"])
    return next(each["last"] for each in listed if each["name"] == name)


def test_the_link_in_the_log_makes_one_admin_and_is_then_spent(host):
    code = host.logged(r"#/first-admin/(\S+)")
    browser = httpx.Client(base_url=host.url, headers={"Origin": host.url})

    def redeem(code, name="ann"):
        return browser.post("/auth/first-admin", json={"code": code, "name": name})

    assert browser.get("/auth/methods").json()["is_new"]
    for wrong in ["", code[:-1], code.replace("_", "_9", 1)]:
        assert refusal(redeem(wrong)) == (403, "forbidden")
    assert refusal(redeem(code, "no such name!")) == (400, "bad_request")
    me = host.caller(redeem(code).json()["token"]).ok("GET", "/v1/me")
    assert (me["user"], me["admin"]) == ("ann", True)
    assert refusal(redeem(code)) == (403, "forbidden")
    assert not browser.get("/auth/methods").json()["is_new"]


def test_a_stored_key_reaches_its_own_server_and_is_in_no_answer_and_no_file(host, git):
    admin, member = host.with_token("--admin"), host.with_token("bob")
    assert "needs a key" in host.run("model", "try", "anthropic/scripted", status=1)
    assert refusal(member.post("/v1/model-setup/keys", json={"provider": "anthropic", "key": "k"}))[0] == 403
    for key, url in [("", None), ("two words", None), ("k", "ftp://a.test"), ("k", "https://me:pw@a.test")]:
        answer = admin.post("/v1/model-setup/keys", json={"provider": "anthropic", "key": key, "url": url})
        assert refusal(answer) == (400, "bad_request")

    host.run("model", "key", "anthropic", "--url", git.refusing_url, given="a-wrong-key\n")
    assert "Secrets page" in host.run("model", "try", "anthropic/scripted", status=1)
    host.run("model", "key", "anthropic", "--url", MODEL_URL, given=MODEL_KEY)
    host.run("model", "offer", "anthropic/scripted", "openai/other")
    assert member.ok("GET", "/v1/me")["model"] == "anthropic/scripted"

    # The stored key and its server take the place of the variables, both together.
    host.kill()
    host.start(ANTHROPIC_API_KEY="a-wrong-key", ANTHROPIC_BASE_URL=git.refusing_url)
    assert MODEL_URL in host.run("model", "try", "anthropic/scripted")
    assert MODEL_KEY not in admin.get("/v1/model-setup").text + host.run("model", "list")
    assert host.files_with(MODEL_URL) == host.files_with(MODEL_KEY) == []
    assert host.files_with("openai/other")

    host.kill()
    (host.data / "state/credentials.key").unlink()
    host.start(ANTHROPIC_API_KEY=MODEL_KEY, ANTHROPIC_BASE_URL=MODEL_URL)
    assert "cannot be decrypted" in host.run("model", "list")
    assert "needs a key" in host.run("model", "try", "anthropic/scripted", status=1)
    host.run("model", "key", "anthropic", "--forget")
    host.run("model", "try", "anthropic/scripted")


def test_a_private_repository_is_fetched_with_its_own_token_and_each_failure_has_its_own_log(host, git):
    admin = host.with_token("--admin")
    url = git.commit("app", BROKEN)
    git.logins["app"] = "deployer:t0ken-of-the-app"
    for address in ["app", "ext::sh", "/no/such/folder"]:
        assert refusal(start(admin, address))[1] == "bad_repository"
    assert start(admin, url, reference="main").json()["name"] == "app"
    assert "cannot fetch" in ended(admin, "app")["error"]
    assert "cannot fetch" in host.run("image", "logs", "app")

    host.run("secret", "set", "app", "--scope", "git", given=git.logins["app"])
    host.run("secret", "set", url, "NPM_TOKEN", "--scope", "builds", given="t0ken-for-builds")
    assert "8 bytes" in host.run("secret", "set", url, "SHORT", "--scope", "builds", given="short", status=1)
    assert "https://" in host.run("secret", "set", "git@a.test:app", "--scope", "git", given="t0ken", status=1)
    listed = admin.ok("GET", "/v1/secrets")["items"]
    assert [(each["scope"], each["name"]) for each in listed] == [("git", ""), ("builds", "NPM_TOKEN")]

    admin.ok("POST", "/v1/images/app/rebuild", {})
    log = host.run("image", "logs", "app", "--follow", status=1)
    assert "biuld" in log and "cannot fetch" not in log
    assert admin.ok("GET", "/v1/failed-builds")["items"][0]["reference"] == "main"
    assert host.files_with("t0ken-") == []

    host.run("secret", "rm", url, "--scope", "git")
    admin.ok("POST", "/v1/images/app/rebuild", {})
    assert "cannot fetch" in ended(admin, "app")["error"]
    host.run("image", "rm", "app")
    assert admin.ok("GET", "/v1/failed-builds")["items"] == []


def test_a_build_outlives_its_callers_token_is_seen_by_who_may_and_ends_when_it_is_cancelled(host, git):
    url = git.commit("app", BROKEN)
    (host.data / "config.toml").write_text(f"repositories.'{url}'.users = ['ann', 'bob']")
    admin, ann, bob, outsider = [host.with_token(who) for who in ["--admin", "ann", "bob", "eve"]]
    git.is_open.clear()
    assert refusal(start(ann, url, every="1h"))[0] == refusal(start(outsider, url))[0] == 403
    name = start(ann, url).json()["name"]
    assert refusal(start(bob, url)) == (409, "wrong_state")
    admin.ok(
        "DELETE", "/v1/tokens/" + next(t["id"] for t in admin.ok("GET", "/v1/tokens")["items"] if t["user"] == "ann")
    )

    assert [each["user"] for each in bob.ok("GET", "/v1/running-builds")["items"]] == ["ann"]
    assert outsider.ok("GET", "/v1/running-builds")["items"] == []
    for refused in [outsider.get(f"/v1/images/{name}/logs"), bob.post(f"/v1/images/{name}/cancel")]:
        assert refusal(refused) == (403, "forbidden")
    follower = host.spawn("image", "logs", name, "--follow")
    assert follower.stdout.readline() == f"==> Fetching {url}\n"
    assert host.with_token("ann").ok("POST", f"/v1/images/{name}/cancel")["outcome"] == "cancelled"
    assert (follower.stdout.read(), follower.wait()) == ("error: the build was cancelled\n", 1)
    assert "no build" in host.run("image", "cancel", name, status=1)


def test_a_build_that_is_cut_short_is_not_left_as_building(host, git):
    admin = host.with_token("--admin")
    url = git.commit("app", BROKEN)
    assert "typo" in host.run("image", "build", url, "--ref", "typo", status=1)
    assert admin.ok("GET", "/v1/failed-builds")["items"] == []

    git.is_open.clear()
    attended = host.spawn("image", "build", url)
    eventually(lambda: "checking" in host.run("image", "builds"))
    attended.terminate()
    attended.wait()
    assert ended(admin, "app")["outcome"] == "cancelled"

    host.run("image", "build", url, "--detach")
    eventually(lambda: "Fetching" in admin.ok("GET", "/v1/images/app/logs")["log"])
    host.kill()
    host.start()
    assert admin.ok("GET", "/v1/running-builds")["items"] == []
    eventually(lambda: ended(admin, "app")["outcome"] == "interrupted")
    assert host.run("image", "logs", "app").startswith(f"==> Fetching {url}\nerror: the daemon")

    # A scheduled build is shown like any other, and one that is cancelled is not begun again at once.
    admin.ok("POST", "/v1/images/app/schedule", {"every": "1h"})
    eventually(lambda: admin.ok("GET", "/v1/running-builds")["items"])
    host.run("image", "cancel", "app")
    [schedule] = admin.ok("GET", "/v1/schedules")["items"]
    assert schedule["last"]["outcome"] == "cancelled"
    assert re.search(r"in (5\d|60) minutes", host.run("image", "schedule"))
