"""A chat class with a latency target, and a flood of batch requests beside it."""

from tests.support.world import World, intent

CHAT, FLOOD = (1.0, 30, 8), (8, 400, 16)
TARGET_S = 0.4


def chat(target="400ms", **fields):
    return intent("chat", f"ttft p95 <= {target}", **{"priority": "high", **fields})


def flooded(tmp_path, seconds=60, **cluster):
    """Chat is met, and then a flood arrives."""
    world = World(tmp_path, **cluster)
    world.controller.amend([chat()])
    world.periodic["chat"] = CHAT
    world.run(20)
    assert world.status("chat").state == "met"
    world.closed["batch"] = FLOOD
    world.run(seconds)
    return world
