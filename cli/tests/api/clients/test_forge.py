"""A real Gitea: its OAuth, and its webhooks. The tests build on each other."""

import base64
import hashlib
import hmac
import json
import os
import shutil
import sqlite3

import httpx
import pytest
from conftest import CONFIG, MEMBERSHIP, MODEL, ROOT, URL, Caller, eventually, on_postgres, write_config
from playwright.sync_api import expect

GITEA = os.environ["GITEA_URL"]
REPO = "/repos/author/app"
author, colleague, bot = people = [Caller(token) for token in os.environ["GITEA_TOKENS"].split()]
for person in people:
    person.base_url = GITEA + "/api/v1"


@pytest.fixture(scope="module", autouse=True)
def settings():
    author.ok("POST", "/orgs", {"username": "staff", "visibility": "private"})
    app = author.ok(
        "POST",
        "/user/applications/oauth2",
        {"name": "rewarm", "redirect_uris": [URL + "/auth/callback"], "confidential_client": True},
    )
    for name, secret in [("client", app["client_secret"]), ("webhook", "signing"), ("bot", bot.token)]:
        (CONFIG.parent / f"{name}.secret").write_text(secret)
    shutil.copy(ROOT / "examples/automations/review.md", CONFIG.parent)
    review = next(
        rule
        for rule in (ROOT / "examples/automations/config.toml").read_text().split("\n\n")
        if "automations.review" in rule
    )
    write_config(f"""{MODEL}repositories.'{GITEA}/author/app'.users = ['author@work', 'second', 'reviewer']
        [forges.work]
        kind = 'gitea'
        url = '{GITEA}'
        client_id = '{app["client_id"]}'
        client_secret_file = 'client.secret'
        admins = ['@Staff/owners']
        webhook_secret_file = 'webhook.secret'
        token_file = 'bot.secret'
        max_ci_fixes = 1
        {review}""")
    events = [
        "push",
        "issues",
        "issue_comment",
        "pull_request",
        "pull_request_comment",
        "pull_request_review",
        "status",
    ]
    hook = {"url": URL + "/hooks/forges/work", "content_type": "json", "secret": "signing"}
    author.ok("POST", REPO + "/hooks", {"type": "gitea", "active": True, "events": events, "config": hook})


def through_gitea(page, link, name):
    page.get_by_role("link", name=link).click()
    page.locator("#user_name").fill(name)
    page.locator("#password").fill(f"{name}-password")
    page.keyboard.press("Enter")
    page.locator("#authorize-app").click()


def outcome(admin, start):
    return eventually(lambda: next((each for each in admin.outcomes() if start in each), None))


def comments(number, count, repository=REPO):
    route = f"{repository}/issues/{number}/comments"
    eventually(lambda: len(author.ok("GET", route)) >= count)
    return [(each["user"]["login"], each["body"]) for each in author.ok("GET", route)]


def commit(person, repository, path, text, **branches):
    content = base64.b64encode(text.encode()).decode()
    return person.ok("POST", f"{repository}/contents/{path}", {"content": content} | branches)["commit"]["sha"]


def test_signing_in_takes_a_listed_team_and_gives_the_token_for_pull_requests(admin, visit):
    page = visit()
    through_gitea(page, "Continue with work", "bot")
    expect(page.get_by_role("alert")).to_contain_text("bot is not among the members")
    page.goto(URL + "/auth/callback?code=theirs&state=theirs")
    expect(page.get_by_role("alert")).to_contain_text("was not begun at this address")

    page = visit(admin.member("second").token)
    through_gitea(page, "Connect work", "colleague")
    expect(page.get_by_role("button", name="Account: second")).to_be_visible()
    expect(page.get_by_role("link", name="Connect work")).to_have_count(0)

    page = visit(admin.token, "/secrets")
    page.get_by_role("button", name="Connect another forge").click()
    page.get_by_label("Address").fill(GITEA)
    page.get_by_label("Your access token").fill(bot.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name=GITEA)).to_contain_text("bot")
    page.get_by_role("button", name=f"Disconnect {GITEA}").click()
    page.get_by_role("dialog").get_by_role("button", name="Disconnect").click()
    expect(page.get_by_role("row", name=GITEA)).to_contain_text("Not connected")

    page = visit(path="/overview")
    through_gitea(page, "Continue with work", "author")
    expect(page.get_by_role("heading", name="Restore latency")).to_be_visible()
    # The forge's token is made to end, so that the pull request needs it renewed.
    ended = """'{"expires": "2001-01-01T00:00:00Z", "token": "ended"}'"""
    update = "UPDATE logins SET body = {} WHERE person = 'author@work'"
    if MEMBERSHIP.exists():
        on_postgres("psql", "--command", update.format(f"body::JSONB || {ended}"))
    else:
        with sqlite3.connect(CONFIG.parent / "state/rewarm.sqlite") as database:
            database.execute(update.format(f"json_patch(body, {ended})"))
    page.keyboard.type("gs")
    page.get_by_label("What should be done?").fill("RUN echo one >NOTES")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Pull request #1").first).to_have_attribute(
        "href", GITEA + "/author/app/pulls/1"
    )
    assert author.ok("GET", REPO + "/pulls/1")["user"]["login"] == "author"
    assert comments(1, 1)[0][0] == "bot"


def test_a_mention_a_review_and_failed_ci_continue_the_session_until_it_is_merged(admin, visit):
    session = author.ok("GET", REPO + "/pulls/1")["head"]["ref"].removeprefix("rewarm/")
    bot.ok("POST", REPO + "/issues/1/comments", {"body": "@rewarm RUN touch INTRUDED"})
    outcome(admin, "refused: bot has not signed in here")
    colleague.ok("POST", REPO + "/issues/1/comments", {"body": "@rewarm SAY private"})
    assert "the session is private" in comments(1, 4)[3][1]
    admin.ok("POST", f"/v1/sessions/{session}/sharing", {"shared": True})
    colleague.ok("POST", REPO + "/issues/1/comments", {"body": "@rewarm SAY @rewarm <b>again</b> ![](http://a.test/x)"})
    assert comments(1, 6)[5][1].startswith("@\u2060rewarm &lt;b>again&lt;/b> \\![](http://a.test/x)\n")

    review = {
        "event": "REQUEST_CHANGES",
        "body": "Not yet",
        "comments": [{"path": "NOTES", "new_position": 1, "body": "RUN echo two >NOTES"}],
    }
    colleague.ok("POST", REPO + "/pulls/1/reviews", review)
    assert comments(1, 7)[6][0] == "colleague"
    assert 'lines of "NOTES"' in admin.prompts(session)[2]["text"] and "+one" in admin.prompts(session)[2]["text"]

    head = admin.settle(session)["commit"]
    for context, state in [("lint", "success"), ("unit", "failure"), ("other", "error")]:
        bot.ok(
            "POST",
            f"{REPO}/statuses/{head}",
            {"state": state, "context": context, "description": "RUN echo three >NOTES"},
        )
    outcome(admin, "knows of a failure of this commit")
    comments(1, 8)
    bot.ok("POST", f"{REPO}/statuses/{admin.settle(session)['commit']}", {"state": "failure", "context": "unit"})
    outcome(admin, "has had its 1 tries at CI")
    assert [prompt["user"] for prompt in admin.prompts(session)] == ["author@work", "second", "second", "author@work"]

    vm = admin.settle(session)["vm"]
    eventually(
        lambda: author.post(REPO + "/pulls/1/merge", json={"Do": "merge", "delete_branch_after_merge": True}).is_success
    )
    outcome(admin, f"recorded that {session} was merged")
    ended = admin.settle(session)
    assert (ended["state"], ended["pull_request_end"], vm in admin.ids("/v1/vms")) == ("closed", "merged", False)
    assert sum(day["merged"] for day in admin.ok("GET", "/v1/overview")["days"]) == 1

    outcome(admin, "refreshed app")
    assert admin.ok("GET", "/v1/images/app")["commit"] == author.ok("GET", REPO + "/branches/main")["commit"]["id"]
    page = visit(admin.token, "/images/app")
    page.get_by_role("button", name="Roll back").click()
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    expect(page.get_by_text("Rolled back")).to_be_visible()
    assert admin.ok("GET", "/v1/images/app")["generation"] == 1
    page.get_by_role("button", name="Release").click()
    expect(page.get_by_role("row", name="2 Current")).to_be_visible()


def test_a_forks_pull_request_is_reviewed_as_text_and_never_built_or_checked_out(admin):
    colleague.ok("POST", REPO + "/forks", {})
    commit(colleague, "/repos/colleague/app", "Dockerfile", "FROM hostile\n", new_branch="theirs")
    before = admin.ok("GET", "/v1/images")["items"]
    number = colleague.ok(
        "POST", REPO + "/pulls", {"head": "colleague:theirs", "base": "main", "title": "SAY Reviewed"}
    )["number"]
    assert comments(number, 1)[0][1].startswith("Reviewed\n")
    colleague.ok(
        "POST", f"{REPO}/issues/{number}/comments", {"body": "@rewarm RUN test -e Dockerfile || echo SAY Absent"}
    )
    assert comments(number, 3)[2][1].startswith("Absent\n")
    first, _ = admin.prompts(admin.ok("GET", "/v1/automation-runs")["items"][0]["session"])
    assert "+FROM hostile" in first["text"] and "not checked out" in first["text"]
    assert [image["generations"] for image in admin.ok("GET", "/v1/images")["items"]] == [
        image["generations"] for image in before
    ]


def test_an_issue_of_a_renamed_repository_starts_a_session_once_and_only_with_the_signature(admin):
    renamed = "/repos/" + author.ok("PATCH", REPO, {"name": "renamed"})["full_name"]
    issue = {"title": "Missing", "body": "@rewarm RUN touch FOUND"}
    number = colleague.ok("POST", renamed + "/issues", issue)["number"]
    assert f"The change is in #{number + 1}." in comments(number, 1, renamed)[0][1]
    author.ok("PATCH", renamed, {"name": "app"})

    event = {
        "action": "created",
        "repository": author.ok("GET", REPO),
        "sender": colleague.ok("GET", "/user"),
        "issue": {"number": number},
        "comment": {"body": "@rewarm Again"},
    }
    session, body = outcome(admin, "started ses").split()[-1], json.dumps(event).encode()
    for secret, delivery, status in [(b"other", "a", 401), (b"signing", "a", 202), (b"signing", "b", 202)]:
        headers = {
            "X-GitHub-Event": "issue_comment",
            "X-GitHub-Delivery": delivery,
            "X-Hub-Signature-256": "sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest(),
        }
        assert httpx.post(URL + "/hooks/forges/work", content=body, headers=headers).status_code == status
    admin.outcomes()
    assert len(admin.prompts(session)) == 2
    author.ok("PATCH", f"{REPO}/pulls/{number + 1}", {"state": "closed"})
    outcome(admin, f"recorded that {session} was closed")
