from contextlib import closing

from intent.cluster.clients import WebhookSpec
from setpoint.control.webhooks import Webhook, Webhooks
from tests.support.fake_api import intent
from tests.support.listener import listening
from tests.support.waiting import eventually


def test_only_changes_of_state_are_posted_and_in_order():
    with listening() as hook, closing(Webhooks([WebhookSpec(url=hook.url)], print)) as webhooks:
        for state in ("unknown", "met", "met", "violated"):
            webhooks.observe([intent("chat", state, reason="why"), intent("idle", "unknown")])
        webhooks.observe([intent("idle", "unknown")])
        eventually(lambda: len(hook.posted) == 3)
    assert [(each.json["previous"], each.json["text"]) for each in hook.posted] == [
        ("unknown", "chat is met: why"),
        ("met", "chat is violated: why"),
        ("violated", "chat is deleted"),
    ]


def test_a_passing_failure_is_tried_again_and_a_lasting_one_is_reported():
    reports = []
    with listening() as hook, closing(Webhook("it", WebhookSpec(url=hook.url), reports.append, (0, 0))) as webhook:
        hook.statuses = [503, 429, 200, 302, 500]
        for body in (b"1", b"2", b"3"):
            webhook.send(body)
        eventually(lambda: len(reports) == 2)
    assert b"".join(each.body for each in hook.posted) == b"1112333"
    assert reports == [f"it missed a change of state: it answered HTTP {status}" for status in (302, 500)]


def test_a_webhook_that_is_too_far_behind_misses_the_changes_that_follow_until_it_catches_up(monkeypatch):
    monkeypatch.setattr("setpoint.control.webhooks.MAX_WAITING", 2)
    reports = []
    with listening() as hook, closing(Webhook("it", WebhookSpec(url=hook.url), reports.append)) as webhook:
        hook.answering.clear()
        webhook.send(b"1")
        eventually(lambda: hook.posted)
        for body in (b"2", b"3", b"4", b"5"):
            webhook.send(body)
        hook.answering.set()
        eventually(lambda: len(hook.posted) >= 3)
        webhook.send(b"6")
        eventually(lambda: hook.posted[-1].body == b"6")
    assert b"".join(each.body for each in hook.posted) == b"1236"
    assert reports == ["it is 2 changes behind, and misses those that follow"]
