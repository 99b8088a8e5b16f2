"""E2B's templates, on the built-in image and on the OCI image in `OCI_IMAGE`. `make test-full` runs this."""

import io
import os
import tarfile

import e2b
import httpx
import pytest
from conftest import eventually
from e2b import Sandbox, Template, wait_for_port

pytestmark = pytest.mark.usefixtures("base")


@pytest.fixture(scope="module")
def base():
    Sandbox.create(request_timeout=3600).kill()


@pytest.fixture
def files(tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/index.html").write_text("first")
    (tmp_path / "site/deep/it's é.txt").write_text("deep")
    (tmp_path / "site/link").symlink_to("index.html")
    (tmp_path / "tool.sh").write_text("#!/bin/sh\necho tool\n")
    return tmp_path


def build(template, name, **options):
    """Returns the lines of its log."""
    log = []
    Template.build(template, name, on_build_logs=lambda entry: log.append(entry.message), **options)
    return log


def said(template, command, **options):
    with Sandbox.create(template, **options) as box:
        return box.commands.run(command).stdout.split()


def on_base(**options):
    return Template(**options).from_base_image()


def test_steps_files_and_size_reach_the_sandbox_whose_server_is_running(files):
    template = (
        on_base(file_context_path=files)
        .set_envs({"GREETING": "it's $(id)", "PATH": "/opt/own:$PATH"})
        .copy("tool.sh", "/opt/own/", user="root", mode=0o755)
        .set_user("web")
        .set_workdir("/srv/app")
        .copy("site", "public")
        .copy("*.sh", "/tmp")
        .run_cmd('tool.sh; echo "$GREETING" >greeting')
        .set_start_cmd("echo $PATH >path; exec python3 -m http.server 8000 -d public", wait_for_port(8000))
    )
    assert "tool" in build(template, "web", cpu_count=1, memory_mb=512)
    with Sandbox.create("web") as box:
        assert (box.get_info().cpu_count, box.get_info().memory_mb) == (1, 512)
        look = "nproc; id -un; pwd; curl -s localhost:8000/link; echo; stat -c %U:%a public/deep /opt/own/tool.sh /tmp"
        seen = ["1", "web", "/srv/app", "first", "web:755", "root:755", "root:1777"]
        assert box.commands.run(look).stdout.split() == seen
        assert (box.files.read("greeting"), box.files.read("public/deep/it's é.txt")) == ("it's $(id)\n", "deep")
        assert "/opt/own:" in box.files.read("path") and box.files.exists("/tmp/tool.sh")
        assert box.commands.run("echo ${GREETING-unset}").stdout == "unset\n"
        snapshot = box.create_snapshot().snapshot_id
    assert said(snapshot, "id -un; pwd") == ["web", "/srv/app"]

    # Its own server would hold the port, and serve the old folder.
    build(Template().from_template("web").run_cmd("mv public old; mkdir public; echo second >public/link"), "child")
    assert said("child", "nproc; curl -s localhost:8000/link") == ["1", "second"]


def test_a_build_runs_only_the_steps_from_its_first_change(files):
    def stamps(last, *, word="a", skips=False):
        template = on_base(file_context_path=files).run_cmd("echo $SRANDOM >one").set_envs({"WORD": word})
        template = (template.skip_cache() if skips else template).copy("site", "site").run_cmd("echo $SRANDOM >two")
        log = build(template.run_cmd(f"echo {last}$WORD >last"), "layers")
        return [*said("layers", "cat one two last"), any("Uploaded" in line for line in log)]

    one, two, *rest = stamps("x")
    assert rest == ["xa", True]
    assert stamps("y") == [one, two, "ya", False]
    seen = {two}
    for change in [{"word": "b"}, {"skips": True}]:
        same, two, *_ = stamps("y", **change)
        assert same == one and two not in seen
        seen.add(two)
    assert stamps("y")[1] == two
    (files / "site/index.html").write_text("changed")
    same, two, _, is_uploaded = stamps("y")
    assert same == one and two not in seen and is_uploaded


def test_a_failure_names_its_cause_and_leaves_the_last_build_in_use(admin):
    build(on_base().run_cmd("echo good >mark"), "kept")
    vms = admin.ids("/v1/vms")
    for template, cause in [
        (on_base().run_cmd("echo the $((6 * 7))th cause >&2; exit 3"), "exit status 3\nthe 42th cause"),
        (on_base().run_cmd("true", user="nobody2"), "invalid username: 'nobody2'"),
        (on_base().set_start_cmd("exit 4", "false"), "the start command failed: exit status 4"),
        (Template().from_template("missing"), "no image"),
        (Template().from_image("a'\nb"), "is not the name of an image"),
    ]:
        with pytest.raises(e2b.BuildException, match=cause):
            build(template, "kept")
    assert admin.ids("/v1/vms") == vms
    assert said("kept", "cat mark") == ["good"]


def test_tags_lead_to_builds_and_a_build_without_one_is_removed(admin):
    first = Template.build(on_base().run_cmd("echo 1 >mark"), "tagged:v1")
    Template.build(on_base().run_cmd("echo 2 >mark"), "tagged", tags=["default", "v2"])
    assert Template.assign_tags("tagged:v1", "stable").build_id == first.build_id
    assert [tag.tag for tag in Template.get_tags("tagged")] == ["default", "stable", "v1", "v2"]
    assert [said(name, "cat mark") for name in ["tagged", "tagged:stable"]] == [["2"], ["1"]]
    snapshots = len(admin.ids("/v1/snapshots"))
    Template.remove_tags("tagged", ["v1", "stable"])
    assert len(admin.ids("/v1/snapshots")) == snapshots - 1
    assert Template.exists("tagged") and Template.delete("tagged") and not Template.exists("tagged")
    assert len(admin.ids("/v1/snapshots")) == snapshots - 2


def test_an_oci_image_is_a_base_for_an_admin_and_a_private_one_is_not_for_a_member(admin):
    template = Template().from_image(os.environ["OCI_IMAGE"]).run_cmd("echo $OWN $(id -un) >mark")
    build(template, "bare", memory_mb=256)
    assert said("bare", "pwd; cat mark") == ["/home/user", "of-image", "user"]
    assert "template" not in [image["name"] for image in admin.ok("GET", "/v1/images")["items"]]
    with pytest.raises(e2b.BuildException, match="no admin's build"):
        build(template, "bare", api_key=admin.member("oci").token)


def test_templates_layers_and_uploads_are_each_members_own(admin, files):
    ann, bob = ({"api_key": admin.member(name).token} for name in ["ann", "bob"])
    template = on_base(file_context_path=files).copy("site", "site").run_cmd("echo $SRANDOM >mark")
    info = Template.build(template, "own", **ann)
    assert not Template.exists("own", **bob) and not Template.delete("own", **bob)
    with pytest.raises(e2b.SandboxException):
        Sandbox.create("own", **bob)
    with pytest.raises(e2b.BuildException, match="no such build"):
        Template.get_build_status(info, **bob)
    log = "\n".join(build(template, "own", **bob))
    assert "Uploaded" in log and "CACHED" not in log
    assert said("own", "cat mark", **ann) != said("own", "cat mark", **bob)


def test_quotas_bound_a_members_size_snapshots_and_uploads(admin, configure):
    configure("quotas.small = { cpus = 2, memory = '1GiB', snapshots = 2, uploads = '2MiB' }")
    member = admin.member("small")
    for size, limit in [({"cpu_count": 3}, "2 CPUs"), ({"memory_mb": 2048}, "1.0 GiB")]:
        with pytest.raises(Exception, match=limit):
            build(on_base(), "large", api_key=member.token, **size)
    build(on_base().run_cmd("true").run_cmd("echo 1 >mark"), "fits", api_key=member.token)
    with pytest.raises(e2b.BuildException, match="may have 2 snapshots"):
        build(on_base().run_cmd("echo"), "third", api_key=member.token)
    assert said("fits", "cat mark", api_key=member.token) == ["1"]
    eventually(lambda: member.ids("/v1/vms") == [])

    def link(digest):
        return member.ok("GET", f"/templates/fits/files/{digest}")

    def send(url, name="file", size=0):
        content, entry = io.BytesIO(), tarfile.TarInfo(name)
        entry.size = size
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            archive.addfile(entry, io.BytesIO(bytes(size)))
        return httpx.put(url, content=content.getvalue(), timeout=120).status_code

    url = link("one")["url"]
    assert [send(url, size=3 << 20), send(url, "../file"), send(url.replace("/one?", "/two?"))] == [413, 400, 401]
    assert httpx.put(url, content=b"no archive" * 100).status_code == 400 and not link("one")["present"]
    assert [send(link(digest)["url"], size=1_500_000) for digest in ["one", "two"]] == [200, 200]
    assert [link(digest)["present"] for digest in ["one", "two"]] == [False, True]
