"""The built-in image. `make test-full` runs this."""

import pytest
from conftest import eventually
from e2b import Sandbox


def test_it_is_built_even_for_an_impatient_client_with_no_network(admin):
    with pytest.raises(Exception, match="(?i)time"):
        Sandbox.create(allow_internet_access=False, request_timeout=2)
    eventually(lambda: admin.get("/v1/images/base").is_success, seconds=1800)


def test_it_has_the_user_and_the_programs_that_e2bs_has(admin):
    with Sandbox.create(api_key=admin.member("first").token) as box:
        done = box.commands.run("id -un; pwd; sudo id -un; python -c 'print(1)'; node -p 2; which pip git curl")
        assert done.stdout.split()[:5] == ["user", "/home/user", "root", "1", "2"] and done.stderr == ""
        assert box.files.write("notes", "text").path == "/home/user/notes"
        assert box.commands.run("pwd", user="root").stdout == "/root\n"


def test_its_user_can_write_anywhere_as_at_e2b_and_no_other_can():
    large = bytes(range(256)) * 40_000
    with Sandbox.create() as box:
        box.files.write("/app/deep/large", large)
        assert box.files.read("/app/deep/large", format="bytes") == large and box.files.make_dir("/data/more")
        owners = box.commands.run("stat -c %U /app /app/deep/large /data/more /").stdout.split()
        assert owners == ["user", "user", "user", "root"]
        with pytest.raises(Exception, match="Permission denied"):
            box.files.write("/others", "text", user="nobody")
