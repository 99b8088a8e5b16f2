"""The native routes: their document, keys, pages, streams and limits."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import openapi_spec_validator
import pytest
from conftest import APP, URL, eventually, refusal
from prometheus_client.openmetrics.parser import text_string_to_metric_families


@pytest.fixture(scope="module")
def vm(admin):
    return "/v1/vms/" + admin.ok("POST", "/v1/leases", APP)["id"]


def answer_to(text):
    """All that the daemon says before it hangs up."""
    with socket.create_connection(("127.0.0.1", httpx.URL(URL).port), timeout=120) as raw:
        raw.sendall(text.encode())
        return raw.makefile().read()


def test_the_document_is_valid_and_describes_real_answers(admin, vm):
    document = admin.ok("GET", "/v1/openapi.json")
    openapi_spec_validator.validate(document)
    for path in ["/v1/vms", "/v1/images", "/v1/status", "/v1/tokens", "/v1/audit", "/v1/store/stats"]:
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(admin.ok("GET", path), schema | {"components": document["components"]})


def test_commands_and_files_need_no_websocket(admin, vm):
    done = admin.ok("POST", vm + "/exec", {"argv": ["sh", "-c", "cat; echo no >&2; exit 4"], "stdin": "é" * 300_000})
    assert (done["stdout"], done["stderr"], done["status"], done["truncated"]) == ("é" * 300_000, "no\n", 4, False)
    done = admin.ok("POST", vm + "/exec", {"argv": ["sh", "-c", "head -c 2000000 /dev/zero; echo end"]})
    assert done["truncated"] and len(done["stdout"]) == 1 << 20 and done["stdout"].endswith("end\n")
    assert refusal(admin.post(vm + "/exec", json={"argv": ["sleep", "999"], "timeout": "1s"})) == (422, "timeout")

    assert admin.put(vm + "/files?path=a/b", content=b"\xff\0").json()["size"] == 2
    admin.ok("POST", vm + "/moves", {"path": "a/b", "to": "a/c"})
    admin.ok("POST", vm + "/folders", {"path": "a/d"})
    assert admin.get(vm + "/files?path=a/c").content == b"\xff\0"
    first = admin.ok("GET", vm + "/folders?path=a&limit=1")
    second = admin.ok("GET", vm + f"/folders?path=a&limit=1&cursor={first['next']}")
    assert [page["items"][0]["path"] for page in [first, second]] == [
        "/workspace/a/c",
        "/workspace/a/d",
    ] and not second["next"]
    admin.ok("DELETE", vm + "/files?path=a")
    assert refusal(admin.get(vm + "/stat?path=a")) == (404, "not_found")


def test_a_key_makes_one_vm_however_often_it_is_sent(admin):
    first, second, key = admin.member("first"), admin.member("second"), {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(4) as pool:
        [made] = set(pool.map(lambda _: first.ok("POST", "/v1/leases", APP, headers=key)["id"], range(4)))
    assert first.ids("/v1/vms") == [made]
    assert refusal(first.post("/v1/leases", json=APP | {"ttl": "2h"}, headers=key)) == (409, "key_reused")
    another = second.ok("POST", "/v1/leases", APP, headers=key)["id"]
    assert second.ids("/v1/vms") == [another] != [made]
    for each in [made, another]:
        admin.ok("DELETE", f"/v1/vms/{each}")


def test_a_page_is_not_shifted_by_what_is_removed(admin):
    made = [admin.member("paged").id for _ in range(5)]
    everyone = admin.ids("/v1/tokens")
    page = admin.ok("GET", f"/v1/tokens?limit={len(everyone) - 3}")
    admin.ok("DELETE", f"/v1/tokens/{made[0]}")
    assert admin.ids(f"/v1/tokens?cursor={page['next']}") == everyone[-3:]


def test_a_feed_resumes_from_its_cursor_without_gap_or_repeat(admin):
    session = "/v1/sessions/" + admin.start_session("RUN echo one")
    admin.ok("POST", session + "/prompts", {"text": "RUN echo two"})
    seen = []
    while sum(event["type"] == "turn_ended" for event in seen) < 2:
        with admin.stream("GET", session + "/feed", headers={"Last-Event-ID": str(len(seen))}) as feed:
            lines = feed.iter_lines()
            assert next(line for line in lines if line.startswith("id:")) == f"id: {len(seen) + 1}"
            seen.append(json.loads(next(lines).removeprefix("data:")))
    assert seen == admin.ok("GET", session + f"/events?limit={len(seen)}")["items"]
    admin.ok("POST", session + "/close")
    assert '"closed"' in admin.get(session + f"/feed?cursor={len(seen)}").text


def test_metrics_count_what_happened(admin, configure):
    configure("pool.app = 1\nmodels.'anthropic/scripted'.prices = { input = 1000, output = 1000 }")
    eventually(lambda: admin.ok("GET", "/v1/status")["warm_vms"] == 1)
    admin.settle(admin.start_session())
    families = text_string_to_metric_families(admin.get("/metrics").text)
    figures = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert figures["rewarm_leases_total", "hit"] == 1
    assert figures["rewarm_image_age_seconds", "app"] >= 0
    for figure in [
        ("rewarm_restore_phase_seconds_sum", "restore"),
        ("rewarm_vms", "running"),
        ("rewarm_store_bytes", "stored"),
        ("rewarm_model_cost_total", "anthropic/scripted"),
    ]:
        assert figures[figure] > 0


def test_every_mistake_has_the_one_shape(admin, configure):
    assert refusal(admin.get("/v1/missing")) == (404, "not_found")
    assert refusal(admin.put("/v1/vms")) == (405, "wrong_method")
    for answer in [
        admin.get("/v1/vms?limit=0"),
        admin.get("/v1/vms?limit=many"),
        admin.get("/v1/vms/%ff"),
        admin.get("/v1/leases"),
        admin.post("/v1/leases", content=b"{"),
        admin.post("/v1/leases", json=APP, headers={"Idempotency-Key": "k" * 256}),
    ]:
        assert refusal(answer) == (400, "bad_request")
    configure("[api")
    assert refusal(admin.post("/v1/leases", json=APP)) == (422, "bad_config")
    assert refusal(admin.get("/health/ready")) == (503, "no_daemon")


def test_large_slow_and_hasty_clients_are_turned_away(admin, vm, configure):
    configure("api = { client_timeout = '1s', requests_per_second = 2 }")
    hasty = admin.member("hasty")
    head = f"HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {admin.token}\r\nContent-Length:"
    assert answer_to(f"POST /v1/leases {head} 8000000\r\n\r\n").startswith("HTTP/1.1 413")
    assert answer_to(f"POST /v1/leases {head} 10\r\n\r\n{{").startswith("HTTP/1.1 408")
    assert answer_to(f"PUT {vm}/files?path=slow {head} 10\r\n\r\nhalf").startswith("HTTP/1.1 408")
    assert answer_to("GET /health HTTP/1.1\r\nHo") == ""
    refused = next(answer for _ in range(1000) if (answer := hasty.get("/v1/vms")).status_code != 200)
    assert refusal(refused) == (429, "too_many_requests") and refused.headers["retry-after"] == "1"
    admin.ok("GET", "/v1/vms")


@pytest.mark.parametrize("method, path, status", [("GET", "/v1/vms", 200), ("DELETE", "/v1/vms/absent", 404)])
def test_a_body_that_is_not_read_leaves_the_connection_usable_or_says_that_it_closes(admin, method, path, status):
    def answer_before_the_body(framing):
        connection = http.client.HTTPConnection(admin.base_url.host, admin.base_url.port, timeout=60)
        connection.putrequest(method, path)
        for name, value in ({"Authorization": f"Bearer {admin.token}"} | framing).items():
            connection.putheader(name, value)
        connection.endheaders()
        answer = connection.getresponse()
        answer.read()
        assert answer.status == status
        return connection, answer.will_close

    connection, will_close = answer_before_the_body({"Content-Length": "200000"})
    assert not will_close
    connection.send(b" " * 200_000)
    connection.request("GET", "/v1/vms", headers={"Authorization": f"Bearer {admin.token}"})
    assert connection.getresponse().status == 200

    for framing in [
        {"Content-Length": str(1 << 30)},
        {"Transfer-Encoding": "chunked"},
        {"Content-Length": "2", "Expect": "100-continue"},
    ]:
        assert answer_before_the_body(framing)[1], framing
