"""Sessions from Slack."""

import base64
import json
import re

import pytest
import yaml
from conftest import MODEL, ROOT, URL, eventually, own_sql
from slack import Slack
from slack_sdk import WebClient
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse

PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")


@pytest.fixture
def slack(configure):
    mock = Slack()
    configure(MODEL + mock.settings)
    return mock


def session_in(text):
    return re.search(rf"<{URL}/#/sessions/(ses\w+)\|", text)[1]


def test_the_request_url_takes_only_a_fresh_and_right_signature(slack):
    challenge = {"type": "url_verification", "challenge": "echo"}
    assert slack.send(challenge).json() == {"challenge": "echo"}
    for options, reason in [
        ({"secret": "other"}, "wrong"),
        ({"age": 400}, "five minutes"),
        ({"age": -400}, "five minutes"),
    ]:
        answer = slack.send(challenge, **options)
        assert answer.status_code == 401 and reason in answer.text


def test_slacks_own_client_can_use_the_mocks_socket():
    slack, payloads = Slack(socket_mode=True), []

    def take(client, request):
        payloads.append(request.payload)
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))

    client = SocketModeClient("xapp-test", web_client=WebClient(base_url=f"{slack.url}/api/"))
    client.socket_mode_request_listeners.append(take)
    client.connect()
    slack.push({"event": "one"})
    client.close()
    assert payloads == [{"event": "one"}]


def test_socket_mode_takes_events_and_connects_again(configure):
    manifest = yaml.safe_load((ROOT / "deploy/slack-manifest.yaml").read_text())
    assert manifest["settings"]["socket_mode_enabled"] and "files:read" in manifest["oauth_config"]["scopes"]["bot"]
    slack = Slack(socket_mode=True)
    slack.limits["apps.connections.open"] = 2
    configure(MODEL + slack.settings)

    def is_heard():
        return "I do not know you" in slack.thread(slack.say("<@UBOT> Go", user="U9"), 1)[0]

    assert is_heard() and slack.calls[0]["time"] > slack.limited_until
    assert slack.send({"type": "url_verification", "challenge": "echo"}).status_code == 401

    slack.sockets[0].send(json.dumps({"type": "disconnect", "reason": "warning"}))
    slack.push({"event": {"type": "reaction_added"}}, socket=0)
    eventually(lambda: len(slack.sockets) == 2)
    assert is_heard()

    configure(MODEL)
    eventually(lambda: slack.sockets[1].close_code)
    configure(MODEL + slack.settings)
    eventually(lambda: len(slack.sockets) == 3)
    slack.sockets[2].close()
    eventually(lambda: len(slack.sockets) == 4)
    assert is_heard()


def test_a_mention_starts_one_session_and_its_thread_continues_it(admin, configure):
    slack = Slack(socket_mode=True)
    configure(MODEL + slack.settings)
    ts = slack.say("<@UBOT> RUN echo noted &gt;NOTES")
    working, done = slack.thread(ts, 2)
    session = session_in(working)
    assert done == f"Done.\n\nPushed to `rewarm/{session}`."

    slack.say("Just talking", thread_ts=ts, user="U9")
    slack.say("It may be the cache", thread_ts=ts)
    slack.say("<@U1> stop", thread_ts=ts, user="U2")
    slack.say("Done.", thread_ts=ts, user="UBOT", bot_id="B1")
    slack.say("Not for anyone")
    slack.limits["chat.postMessage"] = 3
    slack.say("<@UBOT> SAY **See** &lt;!channel&gt; &amp; [this](https://a.test)", thread_ts=ts, user="U2")
    working, answer = slack.posts(ts, 4)[2:]
    assert working["time"] > slack.limited_until
    assert answer["text"] == "**See** &lt;!channel&gt; &amp; [this](https://a.test)"
    assert json.loads(answer["blocks"]) == [
        {"type": "markdown", "text": "**See** &lt;!channel> & this (https://a.test)"}
    ]
    talk = "```\nU9: Just talking\n\nfirst: It may be the cache\n\nsecond: @U1 stop\n```"
    assert admin.prompts(session)[1]["text"].endswith(talk)

    slack.say('<@UBOT> CALL ask {"question": "Which?"}', thread_ts=ts)
    assert slack.thread(ts, 6)[5] == "Which?"
    slack.refuses_blocks = True
    slack.say("<@U2> do you know?", thread_ts=ts)
    slack.say('CALL plan {"steps": [{"text": "Wait"}]} THEN shell {"command": "sleep 999"}', thread_ts=ts)
    eventually(lambda: any(call["method"] == "chat.update" and "○ Wait" in call["text"] for call in slack.calls))
    slack.say("Stop", thread_ts=ts)
    assert slack.thread(ts, 8)[7:] == ["the turn was cancelled"]
    assert [prompt["user"] for prompt in admin.prompts(session)] == ["first", "second", "first", "first"]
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
        session = session_in("".join(slack.thread(ts, count)))
        prompts = admin.prompts(session)
        # The model is asked while the VM is still being restored.
        eventually(lambda: admin.ok("GET", f"/v1/sessions/{session}")["image"])
        return admin.ok("DELETE", f"/v1/sessions/{session}")["image"], prompts

    # What comes with the message waits for the answer too.
    elsewhere = Slack()
    small = slack.file("small.png", "image/png", PNG + b"small")["url_private"]
    files = [
        slack.file("shot.png", "image/png", PNG),
        slack.file("photo.heic", "image/heic", b"heic") | {"thumb_1024": small},
        {"id": "Flog", "file_access": "check_file_info"},
        slack.file("plan.pdf", "application/pdf", b"%PDF"),
        slack.file("locked.txt", "text/plain", None),
        elsewhere.file("external.png", "image/png", PNG),
    ]
    slack.answers["files.info"] = {"file": slack.file("log.txt", "text/plain", b"line\n" * 9000 + b"KeyError")}
    alert = {"is_share": True, "text": "5xx", "fields": [{"title": "Host", "value": "db1"}], "files": files[1:]}
    ts = slack.say("<@UBOT> Look around", channel="CANY", files=files[:1], attachments=[alert])
    assert slack.thread(ts, 1) == ["Which repository is this for? Answer here with its name: `app`, `other`"]
    slack.say("<@U2> is it app?", channel="CANY", thread_ts=ts)
    slack.say("other, please", channel="CANY", thread_ts=ts)
    image, [prompt] = finished(ts, 4)
    assert (image, len(prompt["pictures"]), elsewhere.downloads) == ("other@1", 2, [])
    assert "I see a picture." in slack.thread(ts, 4) and prompt["text"].startswith("Look around\n")
    assert "```\n5xx\nHost: db1\n```" in prompt["text"] and "line\nKeyError\n```" in prompt["text"]
    for told in [prompt["text"], "".join(slack.thread(ts, 4))]:
        left_out = re.findall(r"The file (\S+) is left out: .*?(only pictures|files:read|not stored)", told)
        assert left_out == [("plan.pdf", "only pictures"), ("locked.txt", "files:read"), ("external.png", "not stored")]

    slack.answers = {
        "conversations.info": {"channel": {"name": "team-other"}},
        "conversations.replies": {"messages": [{"ts": "1.0", "text": "It broke"}]},
    }
    slack.say("<@UBOT> Why?", channel="CANY", thread_ts="1.0")
    image, [prompt] = finished("1.0", 2)
    assert image == "other@1" and prompt["text"].startswith("Why?") and "It broke\n```" in prompt["text"]
    admin.ok("DELETE", "/v1/images/other")


def test_a_private_conversations_session_is_not_shared(admin, slack):
    second = admin.member("second")
    for fields in [{"channel_type": "im"}, {"channel_type": "group"}, {}]:
        slack.answers = {"conversations.info": {"channel": {"is_private": True}}}
        ts = slack.say("<@UBOT> Look", **fields)
        session = session_in(slack.thread(ts, 2)[0])
        assert second.ids("/v1/sessions") == []
        mention = "" if fields.get("channel_type") == "im" else "<@UBOT> "
        slack.say(f"{mention}SAY Seen", thread_ts=ts, user="U2", **fields)
        assert slack.thread(ts, 4)[3] == "Seen"
        admin.ok("DELETE", f"/v1/sessions/{session}")
