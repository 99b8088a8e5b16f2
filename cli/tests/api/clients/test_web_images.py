"""From an empty installation to a first session, in a browser alone. Each test goes on from the one before."""

import re
from contextlib import closing

import pytest
from browsers import PHONE, inspect, press, sign_out
from installation import MODEL_KEY, MODEL_URL, GitServer, Installation
from playwright.sync_api import expect

# Its `update` waits for as long as the repository has the file `slow`, and fails without the secret.
RECIPE = """
[base]
packages = ["python3-pytest", "python3-redis", "redis-server"]
[machine]
memory = "256MiB"
[build]
update = ["echo '<b>token</b>' ${NPM_TOKEN:?}; if [ -s slow ]; then echo waiting; sleep 9999; fi"]
"""
BUILD_SECRET = "npm-0123456789"
APP_SECRET = "app-0123456789"


@pytest.fixture(scope="module")
def host():
    with closing(Installation()) as installation:
        (installation.data / "config.toml").write_text("images.debian_updates = false")
        yield installation


@pytest.fixture(scope="module")
def git():
    with closing(GitServer()) as server:
        yield server


@pytest.fixture
def site(host):
    return host.url


def submit(page, verb, fields=None):
    dialog = page.get_by_role("dialog")
    for label, value in (fields or {}).items():
        dialog.get_by_label(label, exact=True).fill(value)
    dialog.get_by_role("button", name=verb, exact=True).click()
    expect(dialog).to_be_hidden()


def has_state(page, *badges):
    expect(page.locator(".image-state .badge")).to_have_text(list(badges))


def log_of(page, build):
    expect(page.get_by_role("heading", name=f"Log of {build}")).to_be_visible()
    return page.get_by_role("region", name="Build log")


def test_the_first_admin_adds_a_private_repository_and_mends_its_first_build(host, git, visit):
    expect(visit().get_by_text("Nobody has signed in here yet")).to_be_visible()
    page = visit(path=host.logged(r"#(/first-admin/\S+)"))
    page.get_by_label("Your user name").fill("ann")
    inspect(page, "first-admin")
    press(page, "Become the first admin")
    host.token = page.locator(".first-token").inner_text()
    press(page, "I have saved it")
    expect(page.get_by_role("heading", name="Set up rewarm")).to_be_visible()
    inspect(page, "first-run")

    url = git.commit("app", {"rewarm.toml": RECIPE})
    git.logins["app"] = "x-access-token:t0ken-of-the-app"
    press(page, "Add a repository")
    page.get_by_label("Address").fill("app")
    press(page, "Add and build")
    expect(page.get_by_role("alert")).to_contain_text("not a repository's address")
    inspect(page, "add-repository")
    submit(page, "Add and build", {"Address": url, "Branch": "mian"})
    has_state(page, "First build failed")
    expect(log_of(page, "the failed build")).to_contain_text("cannot fetch")
    inspect(page, "first-build-failed")

    press(page, "Give it a token")
    submit(page, "Save and build", {"Access token": "t0ken-of-the-app"})
    expect(page.get_by_label("The last build")).to_contain_text('no branch, tag or commit named "mian"')
    press(page, "Change the address or the branch")
    submit(page, "Build again", {"Branch": "main"})
    expect(log_of(page, "the failed build")).to_contain_text("NPM_TOKEN: parameter")
    expect(page.get_by_label("The last build")).not_to_contain_text(re.compile("--|`rewarm"))
    inspect(page, "step-failed")

    press(page, "Its secrets", "link")
    for scope, name, value in [("builds", "NPM_TOKEN", BUILD_SECRET), ("sessions", "APP_KEY", "replaced-0123456789")]:
        press(page, "Add a secret")
        page.get_by_label("For", exact=True).select_option(scope)
        submit(page, "Save", {"Name": name, "Value": value})
    press(page, "Replace APP_KEY")
    submit(page, "Save", {"Value": APP_SECRET})
    page.go_back()
    press(page, "Retry")
    has_state(page, "Building")
    sign_out(page)
    page.close()

    page = visit(host.token, "/images/app")
    has_state(page, "Ready")
    expect(log_of(page, "generation 1")).to_contain_text("<b>token</b> ${NPM_TOKEN}")
    expect(page.get_by_text("Every 30 minutes")).to_be_visible()


def test_a_key_from_the_page_starts_a_session_that_gets_only_its_own_secrets(host, git, visit):
    page = visit(host.token)
    press(page, "Connect a model", "link")
    press(page, "Set a key for Anthropic")
    inspect(page, "provider-key")
    submit(page, "Save", {"API key": "a-wrong-key", "Model": "scripted", "Server": git.refusing_url})
    press(page, "Test anthropic/scripted")
    expect(page.get_by_role("alert")).to_contain_text("refused the key")
    press(page, "Replace the key for Anthropic")
    submit(page, "Save", {"API key": MODEL_KEY, "Server": MODEL_URL})
    press(page, "Test anthropic/scripted")
    expect(page.get_by_text("anthropic/scripted works")).to_be_visible()
    inspect(page, "secrets")
    inspect(phone := visit(host.token, "/secrets", color_scheme="dark", **PHONE), "secrets-phone")
    assert not re.search(f"{MODEL_KEY}|0123456789|t0ken", page.content() + phone.content())

    press(page, "Sessions", "link")
    expect(page.get_by_text("Write what to change in the prompt box")).to_be_visible()
    page.get_by_label("What should be done?").fill("RUN env | rev >seen; git config -l | rev >>seen")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("#/sessions/ses"))
    session = host.caller(host.token).settle(re.search(r"ses\w{12}", page.url)[0])
    seen = git.git("app", "show", f"rewarm/{session['id']}:seen")[::-1]
    assert f"APP_KEY={APP_SECRET}" in seen
    assert not re.search(f"{MODEL_KEY}|{BUILD_SECRET}|t0ken", seen)


def test_a_rebuild_goes_on_through_a_reload_and_members_follow_it_from_its_start(host, git, visit):
    git.commit("app", {"slow": "yes"})
    page = visit(host.token, "/images/app")
    member = visit(host.with_token("bob").token, "/images", **PHONE)
    has_state(member, "Ready")
    page.get_by_role("button", name="Rebuild", exact=True).dblclick()
    has_state(page, "Building")
    page.reload()
    has_state(page, "Building")
    has_state(member, "Building")
    expect(log_of(page, "the running build")).to_contain_text("\nwaiting")
    press(member, "app", "link")
    expect(log_of(member, "the running build")).to_contain_text(re.compile(r"^==> Fetching[^$]*\$[\s\S]*\nwaiting"))
    assert member.locator("main").get_by_role("button").all_inner_texts() == ["Download", "Log"]
    inspect(page, "building")
    inspect(member, "building-phone")

    press(page, "Cancel the build")
    has_state(member, "Last build cancelled")
    expect(log_of(page, "the cancelled build")).to_contain_text("waiting\nerror: the build was cancelled")

    git.commit("app", {"slow": ""})
    press(page, "Rebuild")
    expect(log_of(page, "generation 2")).to_contain_text("Published app@2")
    press(page, "Rebuild")
    expect(page.get_by_text("a check found that nothing had changed")).to_be_visible()
    expect(log_of(page, "generation 2")).to_contain_text("Published app@2")


def test_a_broken_recipe_is_still_shown_with_its_own_log_after_a_rollback_and_a_release(host, git, visit):
    git.commit("app", {"rewarm.toml": "[biuld]\n"})
    page = visit(host.token, "/images/app", color_scheme="dark")
    press(page, "Rebuild")
    has_state(page, "Last build failed")
    press(page, "Roll back to generation 1")
    submit(page, "Roll back")
    has_state(page, "Last build failed", "Rolled back")
    assert host.run("image", "refresh") == "app@1  held\n"
    press(page, "Log of generation 2")
    expect(log_of(page, "generation 2")).to_contain_text("Published app@2")
    press(page, "Release")
    has_state(page, "Last build failed")
    log = log_of(page, "the failed build")
    expect(log).to_contain_text("biuld")
    expect(log).not_to_contain_text("Published")
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.path().read_text() == host.run("image", "logs", "app")
    inspect(page, "last-build-failed")
    assert "failed" in host.run("image", "list")


def test_an_image_changes_its_branch_is_unscheduled_and_removed_and_a_failed_first_build_is_dismissed(host, git, visit):
    admin = host.caller(host.token)
    page = visit(host.token, "/images/app")
    git.git("app", "branch", "stable", "HEAD~")
    press(page, "Change the branch")
    page.get_by_role("dialog").get_by_label("Branch").fill("stabel")
    press(page, "Build")
    expect(page.get_by_role("alert")).to_contain_text('"stabel"')
    submit(page, "Build", {"Branch": "stable"})
    expect(log_of(page, "generation 3")).to_contain_text("Published app@3")
    assert "app@3  unchanged" in host.run("image", "refresh")

    press(page, "Change the schedule")
    page.get_by_label("Look for new commits").select_option("")
    submit(page, "Save")
    assert admin.ok("GET", "/v1/schedules")["items"] == []

    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("1 session with a VM of it will go on")
    inspect(page, "remove-image")
    submit(page, "Remove")
    expect(page.get_by_text("No images yet")).to_be_visible()
    # Delivering takes the checks from the recipe on the session's base branch.
    git.commit("app", {"rewarm.toml": RECIPE})
    [session] = admin.ids("/v1/sessions")
    admin.ok("POST", f"/v1/sessions/{session}/prompts", {"text": "RUN echo on >after"})
    assert admin.settle(session)["outcome"] == "delivered"
    assert git.git("app", "show", f"rewarm/{session}:after") == "on"

    press(page, "Add a repository")
    submit(page, "Add and build", {"Address": git.commit("other", {"rewarm.toml": "[biuld]\n"})})
    has_state(page, "First build failed")
    page.locator("header.heading").get_by_role("button", name="Dismiss").click()
    submit(page, "Dismiss")
    expect(page.get_by_text("No images yet")).to_be_visible()

    press(page, "Secrets", "link")
    for name in ["NPM_TOKEN", "APP_KEY", "Access token", "the key for Anthropic"]:
        press(page, f"Remove {name}")
        submit(page, "Remove")
    expect(page.get_by_text("No secrets yet")).to_be_visible()
    expect(page.get_by_text("No key", exact=True)).to_be_visible()
