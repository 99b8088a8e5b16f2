"""What a member gets in a session, beyond its repository."""

import subprocess
from pathlib import Path

from conftest import APP, MODEL, eventually, refusal

FIRST = {"subject": {"image": "app"}, "text": "Hello", "model": "anthropic/scripted"}


def results(caller, session):
    caller.settle(session)
    events = caller.ok("GET", f"/v1/sessions/{session}/events?limit=1000")["items"]
    return [event["text"] for event in events if event["type"] == "tool_result"]


def test_a_member_starts_only_from_what_is_published_or_their_own(admin):
    owner, other = admin.member("owner"), admin.member("other")
    private = owner.start_session("RUN echo private >NOTES")
    commit = owner.settle(private)["commit"]
    git = ["git", "-c", "safe.directory=*", "-C", Path.home() / "app"]
    stash = subprocess.check_output([*git, "rev-parse", "stash"], text=True).strip()
    for reference in [
        "stash",
        "refs/stash",
        "stash@{0}",
        stash,
        f"rewarm/{private}",
        f"heads/rewarm/{private}",
        commit,
    ]:
        answer = other.post("/v1/sessions", json=FIRST | {"reference": reference})
        assert refusal(answer) == (403, "forbidden"), reference
    for caller, reference in [(other, "other"), (other, "first"), (owner, f"rewarm/{private}"), (admin, "stash")]:
        admin.ok("DELETE", f"/v1/sessions/{caller.start_session(reference=reference)}")
    admin.ok("DELETE", f"/v1/sessions/{private}")


def test_the_operators_servers_and_agents_are_granted_by_user_and_repository(admin, configure):
    configure(f"""{MODEL}
        mcp.closed.command = ['false']
        mcp.granted = {{ command = ['false'], users = ['ann'], repositories = ['../app'] }}
        mcp.elsewhere = {{ command = ['false'], repositories = ['https://git.test/*'] }}
        agents.closed.command = ['false']""")
    calls = "CALL " + " THEN ".join(f'mcp {{"server": "{name}"}}' for name in ["closed", "granted", "elsewhere"])
    ann = admin.member("ann")
    # A server that was granted is started, and fails.
    session = admin.start_session(calls, shared=True)
    results(admin, session)
    for caller in [ann, admin.member("bob")]:
        caller.ok("POST", f"/v1/sessions/{session}/prompts", {"text": calls})
    started = ["+" if "` failed" in text else "-" for text in results(admin, session)]
    assert "".join(started) == "++-" + "-+-" + "---"
    admin.ok("DELETE", f"/v1/sessions/{session}")

    assert "its `users`" in ann.post("/v1/sessions", json=FIRST | {"agent": "closed"}).text
    session = admin.start_session(agent="closed", shared=True)
    admin.settle(session)
    assert "its `users`" in ann.post(f"/v1/sessions/{session}/prompts", json={"text": "Go"}).text
    assert refusal(ann.post(f"/v1/sessions/{session}/previews", json={"port": 80})) == (403, "forbidden")
    admin.ok("DELETE", f"/v1/sessions/{session}")


def test_a_members_budget_only_lowers_the_operators_and_an_idle_session_leaves_the_quota(admin, configure):
    configure(f"""{MODEL}sessions.budget.steps = 5
        sessions.pause_after = '1s'
        sessions.close_after = '1s'
        quotas.thrifty.sessions = 1""")
    member = admin.member("thrifty")
    first = member.start_session("RUN true", budget={"steps": 100_000, "time": "30h"})
    assert member.prompts(first)[0]["budget"] == {"steps": 5, "time": "1h", "cost": None}
    eventually(lambda: member.ok("GET", f"/v1/sessions/{first}")["reopens"])

    configure(f"{MODEL}quotas.thrifty.sessions = 1")
    second = member.start_session(budget={"steps": 2})
    assert member.prompts(second)[0]["budget"]["steps"] == 2
    assert refusal(member.post(f"/v1/sessions/{first}/prompts", json={"text": "Go"})) == (429, "quota_exceeded")
    member.ok("DELETE", f"/v1/sessions/{second}")
    assert member.ok("POST", f"/v1/sessions/{first}/prompts", {"text": "Go"})["state"] == "working"
    member.ok("DELETE", f"/v1/sessions/{first}")


def test_a_mistake_in_the_settings_is_shown_to_admins_alone_and_the_last_good_ones_hold(admin, configure):
    member = admin.member("bystander")
    configure("quotas.bystander.vms = 0")
    assert refusal(member.post("/v1/leases", json=APP)) == (429, "quota_exceeded")
    configure("mcp.a.env.KEY = canary-key")
    assert refusal(member.post("/v1/leases", json=APP)) == (429, "quota_exceeded")
    assert "canary-key" in admin.post("/v1/leases", json=APP).text
    assert "canary-key" not in member.get("/v1/images").text
