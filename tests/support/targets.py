"""Small targets with the real lease, behind real control sockets."""

import asyncio
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from enforcers.enforcer import Enforcers
from engine.ipc import wire
from engine.lease import Lease


class Target:
    def __init__(self, knobs):
        self.now, self.changes, self.refuses = 0, 0, False
        self.lease = Lease(knobs.model_dump(), lambda: self.now)

    def configure(self, knobs, expires_s):
        if self.refuses:
            raise ValueError("out of memory")
        self.changes += 1
        self.lease.set(knobs, expires_s)


@contextmanager
def enforcing(targets):
    """The real enforcers of these targets, which are given by name."""
    loop = asyncio.new_event_loop()
    with tempfile.TemporaryDirectory() as folder:
        sockets = {name: Path(folder, name.replace("/", "-")) for name in targets}
        for name, target in targets.items():
            methods = {"knobs": lambda target=target: target.lease.value, "configure": target.configure}
            loop.run_until_complete(wire.serve(sockets[name], methods))
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield Enforcers(sockets)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
