from types import SimpleNamespace

from setpoint.processes import keeper


def looks(monkeypatch, count, **child):
    """The pause and the trouble after each look at a child that runs and listens."""
    seen = []

    def wait(pause_s):
        seen.append((pause_s, own.trouble))
        return len(seen) == count

    monkeypatch.setattr(keeper.wire, "listens", lambda socket: True)
    held = SimpleNamespace(start=lambda: None)
    monkeypatch.setattr(
        keeper, "threading", SimpleNamespace(Event=lambda: SimpleNamespace(wait=wait), Thread=lambda **_: held)
    )
    usual = {"name": "w", "alive": True, "sockets": ["w.sock"], "start": lambda: None, "examine": lambda: None}
    own = keeper.Keeper(SimpleNamespace(**usual | child), print)
    own._keep()
    return seen


def failing(*calls):
    numbers = iter(range(1, 100))

    def call():
        if next(numbers) in calls:
            raise OSError("no room")

    return call


def test_a_start_that_fails_is_tried_again_after_twice_as_long_each_time(monkeypatch):
    seen = looks(monkeypatch, 10, start=failing(*range(1, 9)))
    assert [pause_s for pause_s, _ in seen] == [0.5, 1, 2, 4, 8, 16, 30, 30, 0.25, 0.25]
    assert (seen[0][1], seen[-1][1]) == ("it cannot be started: no room", None)


def test_one_failed_look_does_not_leave_a_running_process_absent(monkeypatch):
    seen = looks(monkeypatch, 4, examine=failing(2))
    assert [bool(trouble) for _, trouble in seen] == [False, False, True, False]
