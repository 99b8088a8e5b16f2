"""Sessions from Slack."""

import json
import re

import pytest
import yaml
from conftest import MODEL, ROOT, URL, eventually, own_sql
from slack import Slack


@pytest.fixture
def slack(configure):
    mock = Slack()
    configure(MODEL + mock.settings)
    return mock


def session_in(text):
    return re.search(rf"<{URL}/#/sessions/(ses\w+)\|", text)[1]


def test_the_manifests_address_takes_only_a_fresh_and_right_signature(slack):
    settings = yaml.safe_load((ROOT / "deploy/slack-manifest.yaml").read_text())["settings"]
    assert settings["event_subscriptions"]["request_url"].endswith("/hooks/slack")
    challenge = {"type": "url_verification", "challenge": "echo"}
    assert slack.send(challenge).json() == {"challenge": "echo"}
    for options, reason in [
        ({"secret": "other"}, "wrong"),
        ({"age": 400}, "five minutes"),
        ({"age": -400}, "five minutes"),
    ]:
        answer = slack.send(challenge, **options)
        assert answer.status_code == 401 and reason in answer.text


def test_a_mention_starts_one_session_and_its_thread_continues_it(admin, slack):
    ts = slack.say("<@UBOT> RUN echo noted &gt;NOTES")
    working, done = slack.thread(ts, 2)
    session = session_in(working)
    assert done == f"Done.\n\nPushed to `rewarm/{session}`."

    slack.say("Just talking", thread_ts=ts, user="U9")
    slack.say("Done.", thread_ts=ts, user="UBOT", bot_id="B1")
    slack.say("Not for anyone")
    slack.answers["chat.postMessage"], before = {"ok": False, "error": "ratelimited"}, slack.requests
    slack.say("SAY &lt;!channel&gt; &amp; &lt;https://a.test|b&gt;", thread_ts=ts, user="U2")
    eventually(lambda: slack.requests > before + 1)
    slack.answers.clear()
    assert slack.thread(ts, 4)[3:] == ["&lt;!channel&gt; &amp; &lt;https://a.test|b&gt;"]

    slack.say('CALL plan {"steps": [{"text": "Wait"}]} THEN shell {"command": "sleep 999"}', thread_ts=ts)
    eventually(lambda: any(call["method"] == "chat.update" and "○ Wait" in call["text"] for call in slack.calls))
    slack.say("Stop", thread_ts=ts)
    assert slack.thread(ts, 6)[5:] == ["the turn was cancelled"]
    assert [prompt["user"] for prompt in admin.prompts(session)] == ["first", "second", "first"]
    assert admin.member("second").ids("/v1/sessions") == [session]
    admin.ok("DELETE", f"/v1/sessions/{session}")


def test_a_stranger_and_a_user_without_the_repository_start_nothing(admin, slack, configure):
    assert "add U9 to [slack.users]" in slack.thread(slack.say("<@UBOT> Go", user="U9"), 1)[0]
    configure(MODEL + "repositories.'../app'.users = ['second']\n" + slack.settings)
    assert "first may not use this repository" in slack.thread(slack.say("<@UBOT> Go"), 1)[0]
    assert admin.ids("/v1/sessions") == []


def test_the_repository_comes_from_the_message_the_channel_or_a_question(admin, slack):
    record = json.loads(own_sql("SELECT record FROM names WHERE name = 'app'")) | {"name": "other"}
    quoted = json.dumps(record).replace("'", "''")
    own_sql("UPDATE revisions SET latest = latest + 1")
    own_sql(f"INSERT INTO names (name, record, revision) SELECT 'other', '{quoted}', latest FROM revisions")
    # To take a name's lock, the daemon reads its row.
    admin.ok("POST", "/v1/images/other/release")

    def finished(ts, count):
        session = session_in(slack.thread(ts, count)[count - 2])
        prompts = [prompt["text"] for prompt in admin.prompts(session)]
        # The model is asked while the VM is still being restored.
        eventually(lambda: admin.ok("GET", f"/v1/sessions/{session}")["image"])
        return admin.ok("DELETE", f"/v1/sessions/{session}")["image"], prompts

    ts = slack.say("<@UBOT> Look around", channel="CANY")
    assert slack.thread(ts, 1) == ["Which repository is this for? Answer here with its name: `app`, `other`"]
    slack.say("other, please", channel="CANY", thread_ts=ts)
    assert finished(ts, 3) == ("other@1", ["Look around"])

    slack.answers = {
        "conversations.info": {"channel": {"name": "team-other"}},
        "conversations.replies": {"messages": [{"ts": "1.0", "text": "It broke"}]},
    }
    slack.say("<@UBOT> Why?", channel="CANY", thread_ts="1.0")
    image, [prompt] = finished("1.0", 2)
    assert image == "other@1" and prompt.startswith("Why?") and "```\nIt broke\n```" in prompt
    admin.ok("DELETE", "/v1/images/other")


def test_a_private_conversations_session_is_not_shared(admin, slack):
    second = admin.member("second")
    for fields in [{"channel_type": "im"}, {"channel_type": "group"}, {}]:
        slack.answers = {"conversations.info": {"channel": {"is_private": True}}}
        ts = slack.say("<@UBOT> Look", **fields)
        session = session_in(slack.thread(ts, 2)[0])
        assert second.ids("/v1/sessions") == []
        slack.say("SAY Seen", thread_ts=ts, user="U2", **fields)
        assert slack.thread(ts, 4)[3] == "Seen"
        admin.ok("DELETE", f"/v1/sessions/{session}")
