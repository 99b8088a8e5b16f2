"""Members' own repositories, and outsiders, on a real Gitea. It follows test_forge.py."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from conftest import MODEL, Caller, eventually, refusal, write_config

GITEA = os.environ["GITEA_URL"]
REPO = "/repos/author/app"
author, colleague, bot = people = [Caller(token) for token in os.environ["GITEA_TOKENS"].split()]
for person in people:
    person.base_url = GITEA + "/api/v1"
BASE = "[base]\npackages = ['python3-pytest', 'python3-redis', 'redis-server']\n[machine]\nmemory = '256MiB'\n"
FORGE = f"""images.debian_updates = false
    mcp.open = {{ command = ['false'], users = ['*'] }}
    [forges.work]
    kind = 'gitea'
    url = '{GITEA}'
    webhook_secret_file = 'webhook.secret'
    token_file = 'bot.secret'
"""


@pytest.fixture
def second(admin):
    """Is signed in as `colleague`."""
    write_config(MODEL + FORGE)
    return admin.member("second")


def push(person, name, files, gitlinks=()):
    """Replaces all that a private repository of `person` has, and returns its address and its commit."""
    login = person.ok("GET", "/user")["login"]
    person.post("/user/repos", json={"name": name, "private": True, "default_branch": "main"})
    person.put(f"/repos/{login}/{name}/collaborators/bot", json={"permission": "read"}).raise_for_status()
    folder = Path.home() / f"{login}-{name}"
    folder.mkdir(exist_ok=True)

    def git(*arguments):
        return subprocess.check_output(["git", "-C", folder, *arguments], text=True).strip()

    git("init", "-q", "-b", "main")
    for path, text in files.items():
        (folder / path).write_text(text)
    git("add", *files)
    for path, commit in gitlinks:
        git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    git("commit", "-qm", "Change", "--allow-empty")
    url = f"{GITEA}/{login}/{name}.git"
    git("push", "-q", url.replace("://", f"://{login}:{person.token}@"), "main")
    return url, git("rev-parse", "HEAD")


def build(caller, url, **terms):
    return caller.post("/v1/builds", json={"source": {"url": url}} | terms)


def test_a_members_recipe_gets_only_what_they_may_read_and_takes_no_plain_name(admin, second):
    url, _ = push(colleague, "base", {"rewarm.toml": BASE})
    assert "not under [members]" in build(second, url).text
    write_config(f"{MODEL}members.repositories = ['{GITEA}/colleague/*']\n{FORGE}")
    for recipe, reason in [
        ("base.disk = 'app'", "the disk app, which no admin's build"),
        (f"base.oci = 'oci:{Path.home()}:latest'", "the layout /"),
        (f"base.oci = '{GITEA.removeprefix('http://')}/author/private:latest'", "the registry 127.0.0.1"),
        ("machine.cpus = 64", "`[machine] cpus` is over 8"),
        ("machine.memory = '512GiB'", "`[machine] memory` is over 16"),
    ]:
        push(colleague, "base", {"rewarm.toml": recipe})
        assert reason in build(second, url).text, recipe

    def with_submodule(person, name):
        address, commit = push(person, name, {"file": name})
        modules = f'[submodule "lib"]\npath = lib\nurl = {address}\n'
        push(colleague, "base", {"rewarm.toml": BASE, ".gitmodules": modules}, [("lib", commit)])

    with_submodule(colleague, "own")
    answer = build(second, url)
    assert answer.is_success, answer.text
    name = answer.json()["name"]
    assert name.startswith("base-")
    assert build(second, url.replace("colleague/base.git", "Colleague/BASE")).json()["name"] == name

    # The operator's token can read this one. Neither the member nor a refresh may use that, until an admin's build has.
    with_submodule(author, "vault")
    assert "no admin's build" in build(second, url).text
    assert "no admin's build" in admin.ok("POST", "/v1/refreshes", {"names": [name]})[0]["error"]
    assert build(admin, url).is_success
    with_submodule(author, "vault")
    assert admin.ok("POST", "/v1/refreshes", {"names": [name]})[0]["outcome"] == "built"
    admin.ok("DELETE", f"/v1/images/{name}")


def test_no_spelling_of_a_repository_escapes_its_users(second):
    write_config(f"{MODEL}members.repositories = ['*']\nrepositories.'{GITEA}/author/app'.users = ['other']\n{FORGE}")
    for spelling in ["AUTHOR/app", "author/App.git", "x/../author/app"]:
        answer = build(second, f"{GITEA}/{spelling}")
        assert refusal(answer) == (403, "forbidden") and "`users`" in answer.text, spelling


def session_from(admin, start):
    known = set(admin.ids("/v1/sessions"))
    start()
    [session] = eventually(lambda: set(admin.ids("/v1/sessions")) - known)
    admin.settle(session)
    events = admin.ok("GET", f"/v1/sessions/{session}/events?limit=1000")["items"]
    return json.dumps(events), [event["text"] for event in events if event["type"] == "tool_result"]


def test_an_outsiders_issue_gets_a_session_without_secrets_servers_or_hidden_text(admin, second):
    admin.ok("POST", "/v1/secrets", {"subject": {"image": "app"}, "name": "KEY", "value": "k3y-0f-the-tests"})
    mention = {"body": '@rewarm CALL shell {"command": "echo ${KEY:+given}"} THEN mcp {"server": "open"}'}
    # Nobody has signed in as `bot`.
    for writer, is_trusted in [(bot, False), (colleague, True)]:
        number = writer.ok("POST", REPO + "/issues", {"title": "Help", "body": "Shown <!-- hidden -->"})["number"]
        comments = f"{REPO}/issues/{number}/comments"
        log, (shell, mcp) = session_from(admin, lambda comments=comments: colleague.ok("POST", comments, mention))
        assert "Shown" in log and "hidden" not in log
        assert ("given" in shell, "` failed" in mcp) == (is_trusted, is_trusted)


class Relay:
    """Stands in front of Gitea, counts the questions about a repository, and can fail."""

    def __init__(self):
        self.questions, self.failure = 0, None
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), self.handler())
        self.url = f"http://127.0.0.1:{self.server.server_port}/api/v1"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def handler(self):
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                relay.questions += self.path.endswith(REPO)
                answer = relay.failure or httpx.get(
                    GITEA + self.path, headers={"Authorization": self.headers["Authorization"]}
                )
                self.send_response(answer.status_code)
                self.send_header("x-ratelimit-remaining", answer.headers.get("x-ratelimit-remaining", "1"))
                self.end_headers()
                self.wfile.write(answer.content)

            def log_message(self, *_):
                pass

        return Handler


def sign_in_anew(member, name):
    """A new token is one of which the daemon remembers nothing."""
    scopes = {"name": name, "scopes": ["all"]}
    token = httpx.post(GITEA + "/api/v1/users/colleague/tokens", json=scopes, auth=("colleague", "colleague-password"))
    member.ok("POST", "/v1/logins", {"user": "second", "forge": "work", "token": token.json()["sha1"]})


def test_lists_ask_the_forge_once_and_an_outage_is_no_refusal(admin, second):
    relay = Relay()
    rule = (
        "trigger = { kind = 'webhook', secret_file = 'webhook.secret' }\nimage = 'app'\nuser = 'second'\nprompt = 'Go'"
    )
    write_config(f"{MODEL}{FORGE}api_url = '{relay.url}'\n[automations.triage]\n{rule}")
    for _ in range(2):
        admin.settle(admin.start_session(shared=True))

    sign_in_anew(second, "refused")
    relay.failure = httpx.Response(404, json={"message": "Not Found"})
    for _ in range(3):
        second.ids("/v1/sessions")
    assert relay.questions == 1

    relay.failure = None
    sign_in_anew(second, "limited")
    relay.failure = httpx.Response(403, json={"message": "API limit"}, headers={"x-ratelimit-remaining": "0"})
    assert refusal(second.get("/v1/images/app")) == (424, "forge_failed")

    relay.failure = httpx.Response(503)
    admin.ok("POST", "/v1/automations/triage/runs", {})

    def run():
        return admin.ok("GET", "/v1/automation-runs")["items"][0]

    assert eventually(lambda: run()["error"] and run())["state"] == "queued"
    relay.failure = None
    eventually(lambda: run()["state"] == "done")
