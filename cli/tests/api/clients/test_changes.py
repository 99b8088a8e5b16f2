"""The change feed, `/v1/changes`."""

import json

import pytest
from conftest import MODEL, URL, write_config
from websockets.sync.client import connect

ADMINS_TOPICS = {"secrets", "automations", "tokens", "hosts", "audit", "costs"}


class Feed:
    """It keeps all that it has been told."""

    def __init__(self, caller):
        headers = {"Authorization": f"Bearer {caller.token}"}
        self.socket = connect(URL.replace("http", "ws") + "/v1/changes", additional_headers=headers).__enter__()
        self.socket.send("{}")
        self.named = set()
        self.health = self.until(lambda kind, _: kind == "health")

    def until(self, is_wanted):
        while True:
            message = json.loads(self.socket.recv(timeout=180))
            if message["type"] == "changed":
                self.named.update(message["data"]["topics"], message["data"]["sessions"])
            if is_wanted(message["type"], message["data"]):
                return message["data"]

    def until_named(self, name):
        self.until(lambda kind, data: kind == "changed" and name in data["topics"] + data["sessions"])


@pytest.fixture
def follow():
    feeds = []

    def open_feed(caller):
        feeds.append(Feed(caller))
        return feeds[-1]

    write_config(MODEL)
    yield open_feed
    write_config(MODEL)
    for feed in feeds:
        feed.socket.close()


def test_a_member_hears_only_of_sessions_that_they_may_see_and_of_no_admins_topic(admin, follow):
    owner, other = admin.member("feed-owner"), admin.member("feed-other")
    owners, others, admins = follow(owner), follow(other), follow(admin)
    session = owner.start_session()
    owners.until_named(session)
    admins.until_named(session)
    owner.settle(session)

    admin.member("feed-new")
    admins.until_named("tokens")
    write_config(MODEL + "# Changed")
    others.until_named("settings")
    assert "audit" in admins.named
    assert not others.named & (ADMINS_TOPICS | {session})

    owner.ok("POST", f"/v1/sessions/{session}/sharing", {"shared": True})
    others.until_named("sessions")
    owner.ok("POST", f"/v1/sessions/{session}/prompts", {"text": "SAY more"})
    others.until_named(session)
    owner.settle(session)
    owner.ok("DELETE", f"/v1/sessions/{session}")
    others.until_named("sessions")


def test_only_an_admin_is_told_what_is_wrong_with_the_settings(admin, follow):
    members, admins = follow(admin.member("feed-member")), follow(admin)
    assert admins.health == {"settings_problem": None, "is_database_away": False}
    write_config("private_words = [")
    told = [feed.until(lambda kind, data: kind == "health" and data["settings_problem"]) for feed in [admins, members]]
    assert ["config.toml" in each["settings_problem"] for each in told] == [True, False]
    assert "private_words" not in told[1]["settings_problem"]
    write_config(MODEL)
    members.until(lambda kind, data: kind == "health" and not data["settings_problem"])


def test_the_feed_is_not_audited_and_ends_with_its_token(admin, follow):
    member = admin.member("feed-leaving")
    feed = follow(member)
    admin.ok("DELETE", f"/v1/tokens/{member.id}")
    assert feed.until(lambda kind, _: kind == "failed")["code"] == "unauthorized"
    assert "/v1/changes" not in [entry["path"] for entry in admin.ok("GET", "/v1/audit")["items"]]
