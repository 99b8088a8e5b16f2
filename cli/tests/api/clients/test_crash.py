"""The daemon is killed between these two."""

from conftest import MEMBERSHIP, MODEL, eventually, write_config
from slack import Slack


def mention(slack):
    slack.say("<@UBOT> SAY Survived", ts="7.1", thread_ts="7.0")


def test_before(admin):
    slack = Slack()
    slack.answers["conversations.replies"] = {"ok": False, "error": "service_unavailable"}
    write_config(MODEL + slack.settings)
    mention(slack)
    eventually(lambda: slack.requests)
    # A member does not start without its settings, and tries the old mock again meanwhile.
    if not MEMBERSHIP.exists():
        write_config("Not settings, so that nothing is handled until the next mock is there")
    assert len(admin.ids("/v1/deliveries?state=waiting")) == 1


def test_after(admin):
    slack, before = Slack(), admin.ids("/v1/sessions")
    write_config(MODEL + slack.settings)
    assert slack.thread("7.0", 2)[1] == "Survived"
    mention(slack)
    admin.outcomes()
    [session] = set(admin.ids("/v1/sessions")) - set(before)
    assert len(admin.prompts(session)) == 1
