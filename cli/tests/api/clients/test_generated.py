"""Schemathesis against the OpenAPI document. `make test-full` runs this, on a network with nothing on it."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import APP, URL

# These would end what the other requests need.
ENDINGS = ["shutDown", "revokeToken", "removeVm", "removeImage", "removeSession", "removeSnapshot", "pauseVm"]


# The last removes whatever it finds in a list.
@pytest.mark.parametrize("role", ["member", "admin", "stranger to all ids"])
def test_no_request_gets_a_server_error(admin, role, tmp_path):
    caller, known, left_out = admin, {}, ENDINGS[:2]
    if role != "stranger to all ids":
        caller, left_out = admin.member("first") if role == "member" else admin, ENDINGS + ["forkVm"]
        vm = caller.ok("POST", "/v1/leases", APP)["id"]
        snapshot = caller.ok("POST", f"/v1/vms/{vm}/snapshot")["id"]
        known = {"vm": vm, "snapshot": snapshot, "image": "app", "disk": "app", "session": caller.start_session()}
        caller.settle(known["session"])
    settings = [f'"path.{name}" = {json.dumps(value)}' for name, value in known.items()]
    (tmp_path / "schemathesis.toml").write_text("\n".join(["[parameters]", *settings]))
    command = [Path(sys.executable).with_name("schemathesis"), "run", URL + "/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {caller.token}", "--checks", "not_a_server_error"]
    command += ["--seed", "1", "--max-examples", "30", "--request-timeout", "300", "--continue-on-failure"]
    # A feed ends only with its session.
    # A stored key would replace the scripted model's, and a clean rebuild would keep the image locked.
    # A model's trial takes many seconds to give up on this network.
    left_out = [*left_out, "getFeed", "setProviderKey", "rebuild", "tryModel"]
    command += [f"--exclude-operation-id={name}" for name in left_out]
    kept = {kind: admin.ids(f"/v1/{kind}") for kind in ["sessions", "vms"]}
    with subprocess.Popen(command, cwd=tmp_path) as run:
        # An admin has no quota, and hundreds of emulated VMs would leave no CPU for anything else.
        while run.poll() is None:
            for kind, ids in kept.items():
                for made in set(admin.ids(f"/v1/{kind}")) - set(ids):
                    admin.delete(f"/v1/{kind}/{made}")
            time.sleep(1)
    assert run.returncode == 0
