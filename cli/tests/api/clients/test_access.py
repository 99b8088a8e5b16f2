"""Who may do what, on every route that the document lists."""

import json
import os
import re
from pathlib import Path

import httpx
import pytest
from conftest import APP, CONFIG, MEMBERSHIP, URL, Caller, on_postgres, own_sql, refusal
from e2b import Sandbox
from websockets.sync.client import connect

E2B_ROUTES = [
    ("GET", "/sandboxes/{vm}"),
    ("DELETE", "/sandboxes/{vm}"),
    *[("POST", "/sandboxes/{vm}/" + verb) for verb in ["connect", "timeout", "pause", "fork", "snapshots"]],
    ("POST", "/v2/sandboxes/{vm}/connect"),
    ("DELETE", "/templates/{snapshot}"),
]
SANDBOX_ROUTES = [
    ("GET", "/files"),
    ("POST", "/files"),
    ("POST", "/process.Process/List"),
    ("POST", "/filesystem.Filesystem/Stat"),
]


@pytest.fixture(scope="module")
def routes(admin):
    paths = admin.ok("GET", "/v1/openapi.json")["paths"]
    return [(method.upper(), path, about["x-role"]) for path in paths for method, about in paths[path].items()]


@pytest.fixture(scope="module")
def owner(admin):
    owner = admin.member("owner")
    owner.box = Sandbox.create("app", api_key=owner.token, timeout=3000)
    owner.has = {
        "vm": owner.box.sandbox_id,
        "snapshot": owner.box.create_snapshot("named").snapshot_id,
        "session": owner.start_session(),
    }
    owner.settle(owner.has["session"])
    return owner


def filled(path, ids):
    return re.sub(r"{(\w+)}", lambda part: ids.get(part[1], "app"), path)


def test_of_the_api_only_health_answers_without_a_token(routes, owner):
    others = [
        ("GET", "/v1/openapi.json"),
        ("GET", "/missing"),
        ("POST", "/v2/sandboxes"),
        ("GET", "/v2/sandboxes"),
        ("GET", "/snapshots"),
    ]
    with httpx.Client(base_url=URL, headers={"E2b-Sandbox-Id": owner.has["vm"]}) as stranger:
        for method, path, *_ in routes + E2B_ROUTES + SANDBOX_ROUTES + others:
            while (answer := stranger.request(method, filled(path, owner.has))).status_code == 429:
                pass
            assert answer.status_code == 401, path
    assert httpx.get(URL + "/health").status_code == httpx.get(URL + "/health/ready").status_code == 204


def test_another_member_finds_nothing_on_any_route(admin, routes, owner):
    other, before = (
        admin.member("other"),
        [admin.ok("GET", path) for path in ["/v1/vms", "/v1/snapshots", "/v1/sessions"]],
    )
    named = [route for route in routes + E2B_ROUTES if re.search("{(vm|snapshot|session)}", route[1])]
    assert len(named) > 50
    for method, path, *_ in named:
        answer = other.request(method, filled(path, owner.has), json={})
        assert answer.status_code == 404 and "there is no" in answer.text, (path, answer.text)
    for method, path, role in routes:
        if role == "admin":
            assert refusal(other.request(method, filled(path, {}))) == (403, "forbidden"), path

    own = Sandbox.create("app", api_key=other.token)
    for method, path in SANDBOX_ROUTES + [("GET", "/health")]:
        for token in [own._envd_access_token, owner.box.traffic_access_token, other.token]:
            headers = {"E2b-Sandbox-Id": owner.has["vm"], "X-Access-Token": token}
            while (answer := httpx.request(method, URL + path, headers=headers)).status_code == 429:
                pass
            assert answer.status_code == 401, path
    snapshot = owner.has["snapshot"]
    for path, body in [
        ("/v1/leases", {"target": {"snapshot": snapshot}}),
        ("/v1/leases", {"target": {"reboot": snapshot}}),
        ("/v1/runs", {"target": {"snapshot": snapshot}, "command": {"argv": ["true"]}}),
        (f"/v1/vms/{own.sandbox_id}/rollback", {"snapshot": snapshot}),
        ("/v2/sandboxes", {"templateID": snapshot}),
        ("/v2/sandboxes", {"templateID": "named"}),
    ]:
        assert other.post(path, json=body).status_code == 404, body
    own.kill()
    assert other.ids("/v1/vms") == other.ids("/v1/snapshots") == other.ids("/v1/sessions") == []
    assert other.ok("GET", "/v2/sandboxes") == other.ok("GET", "/snapshots") == []
    assert [owner.ids(f"/v1/{kind}s") for kind in owner.has] == [[each] for each in owner.has.values()]
    assert before == [admin.ok("GET", path) for path in ["/v1/vms", "/v1/snapshots", "/v1/sessions"]]


def test_only_an_admin_names_a_path_or_an_address(admin):
    member, app = admin.member("curious"), str(Path.home() / "app")
    prompt = {"text": "Hello", "model": "anthropic/scripted"}
    for path, body in [
        *[
            ("/v1/leases", APP | {"context": {field: app}})
            for field in ["config", "download_dir", "ca_bundle", "registry_logins"]
        ],
        ("/v1/leases", {"target": {"repository": {"source": {"path": app}}}}),
        *[("/v1/builds", {"source": {"url": url}}) for url in [f"file://{app}", app, URL + "/a/b"]],
        ("/v1/builds", {"source": {"url": URL + "/a/b"}, "recipe": app}),
        ("/v1/sessions", prompt | {"subject": {"repository": {"source": {"path": app}}}}),
        (
            "/v1/sessions",
            prompt | {"subject": {"repository": {"source": {"url": "https://github.com/a/b"}}}, "reference": "mine"},
        ),
        ("/v1/logins", {"user": "curious", "forge": URL, "token": "any"}),
    ]:
        assert refusal(member.post(path, json=body)) == (403, "forbidden"), body
    # A URL's case is ignored, so this would otherwise match the image only where its path has no capitals.
    assert "a path on the host" in member.post("/v1/builds", json={"source": {"url": app}}).json()["message"]


def test_a_repository_is_checked_when_a_lease_or_a_session_is_made_joined_or_prompted(admin, owner, configure):
    guest, session = admin.member("guest"), f"/v1/sessions/{owner.has['session']}"
    owner.ok("POST", session + "/sharing", {"shared": True})
    assert guest.ids("/v1/sessions") == [owner.has["session"]]
    assert guest.ok("POST", session + "/prompts", {"text": "Me too", "user": "owner"})["users"] == ["owner", "guest"]
    owner.settle(owner.has["session"])
    assert (
        guest.delete(session).status_code == guest.post(session + "/sharing", json={"shared": False}).status_code == 403
    )

    configure("repositories.'../app'.users = ['somebody']")
    for caller in [guest, owner]:
        assert refusal(caller.post("/v1/leases", json=APP)) == (403, "forbidden")
        assert caller.post("/v1/sessions", json={"subject": {"image": "app"}, "text": "Hello"}).status_code == 403
        assert caller.post(session + "/prompts", json={"text": "Again"}).status_code == 403
        assert caller.get(session + "/events").status_code == caller.get("/v1/images/app").status_code == 403
        assert caller.ok("GET", "/v1/images")["items"] == []
    assert owner.post(f"/v1/vms/{owner.has['vm']}/exec", json={"argv": ["true"]}).status_code == 403
    assert guest.ids("/v1/sessions") == []
    configure("repositories.'../app'.users = ['guest']")
    guest.ok("GET", session)


def test_a_quota_counts_leases_runs_and_forks(admin, configure):
    configure("[quotas.'*']\nvms = 9\nsnapshots = 0\nsessions = 0\n[quotas.frugal]\nvms = 1")
    frugal = admin.member("frugal")
    vm = "/v1/vms/" + frugal.ok("POST", "/v1/leases", APP)["id"]
    for path, body in [
        ("/v1/leases", APP),
        ("/v1/runs", APP | {"command": {"argv": ["true"]}}),
        (vm + "/fork", {"count": 1}),
        (vm + "/snapshot", {}),
        ("/v1/sessions", {"subject": {"image": "app"}, "text": "Hello"}),
    ]:
        assert refusal(frugal.post(path, json=body)) == (429, "quota_exceeded"), path
    frugal.ok("DELETE", vm)
    assert frugal.ok("POST", "/v1/runs", APP | {"command": {"argv": ["true"]}})["status"] == 0


def test_a_token_is_not_stored_and_revoking_it_ends_its_streams_and_links(admin):
    member = admin.member("leaving")
    box = Sandbox.create("app", api_key=member.token)
    stored = b"".join(path.read_bytes() for path in (CONFIG.parent / "state").iterdir())
    if MEMBERSHIP.exists():
        stored += on_postgres("pg_dump")
    assert member.id.encode() in stored
    for secret in [member.token, os.environ["E2B_API_KEY"], box._envd_access_token]:
        assert secret[-40:].encode() not in stored

    address = f"{URL.replace('http', 'ws')}/v1/vms/{box.sandbox_id}/exec"
    with connect(address, additional_headers={"Authorization": f"Bearer {member.token}"}) as stream:
        stream.send(json.dumps({"argv": ["sleep", "999"]}))
        assert json.loads(stream.recv(120))["type"] == "attached"
        admin.ok("DELETE", f"/v1/tokens/{member.id}")
        assert json.loads(list(stream)[-1])["data"]["code"] == "unauthorized"
    assert Caller(member.token).get("/v1/vms").status_code == 401
    assert httpx.get(box.download_url("/etc/hostname")).status_code == 401
    assert (
        httpx.get(
            URL, headers={"Host": box.get_host(8000), "E2B-Traffic-Access-Token": box.traffic_access_token}
        ).status_code
        == 401
    )

    theirs = [entry for entry in admin.ok("GET", "/v1/audit")["items"] if entry["token"] == member.id]
    assert [(entry["path"], entry["status"], entry["objects"]) for entry in theirs] == [
        (f"/v1/vms/{box.sandbox_id}/exec", 101, []),
        ("/v2/sandboxes", 201, [box.sandbox_id]),
    ]


def test_the_memory_that_a_refused_resume_keeps_belongs_to_the_vms_owner(admin):
    member, other = admin.member("stranded"), admin.member("bystander")
    vm = member.ok("POST", "/v1/leases", APP)["id"]
    member.ok("POST", f"/v1/vms/{vm}/pause", {})
    state = json.loads(own_sql(f"SELECT record FROM leased_vms WHERE id = '{vm}'"))["origin"]["state"]
    cached = CONFIG.parent / "cache" / f"{state}.flat"
    cached.write_text("a state that no engine takes")
    os.chown(cached, CONFIG.parent.stat().st_uid, -1)

    assert member.ok("POST", f"/v1/vms/{vm}/resume", {})["state"] == "running"
    [kept] = member.ids("/v1/snapshots")
    assert other.get(f"/v1/snapshots/{kept}").status_code == 404
    member.ok("DELETE", f"/v1/snapshots/{kept}")
    member.ok("DELETE", f"/v1/vms/{vm}")


def test_sessions_are_paged_in_either_order_even_if_an_earlier_release_wrote_them(admin):
    first, second = admin.member("pager"), admin.member("neighbour")
    made = [member.start_session() for member in [first, second, first, second, first]]
    for session in made:
        admin.settle(session)

    def listed(caller, **query):
        found = []
        while True:
            page = caller.ok("GET", "/v1/sessions", params={"limit": 2} | query)
            found += [item["id"] for item in page["items"]]
            if not page.get("next"):
                return [session for session in found if session in made]
            assert len(page["items"]) == 2
            query["cursor"] = page["next"]

    assert listed(first) == [made[0], made[2], made[4]]
    assert listed(second, newest="true") == [made[3], made[1]]
    assert listed(admin) == made
    assert refusal(first.get("/v1/sessions?cursor=nonsense")) == (400, "bad_request")
    for session in made:
        admin.ok("DELETE", f"/v1/sessions/{session}")
