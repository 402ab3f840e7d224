"""One worker: the engine on the main thread, which also loaded the model, and every socket on a second thread."""

import asyncio
import gc
import os
import signal
import socket
import threading
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from engine.ipc import ports, wire
from engine.process import heap
from engine.worker import control
from engine.worker.life import Life
from engine.worker.loading import Loaded, load
from engine.worker.requests import Requests
from engine.worker.runner import Runner
from engine.worker.transfers import Transfers


def start(arguments: Namespace, end: Callable[[int], object]) -> Callable[[], None]:
    """Load the model and open the sockets. Returns the engine's loop, for this thread to run. `end` exits."""
    heap.share()
    secret = os.environb.get(b"SETPOINT_KV_SECRET", b"")
    if not secret and (arguments.kv_listen or arguments.role == "prefill"):
        raise ValueError("KV transfers need a shared secret; set SETPOINT_KV_SECRET")
    listener = _listen(arguments.kv_listen) if arguments.kv_listen else None
    loaded = load(arguments, listener.getsockname()[:2] if listener else None)
    heap.trim()
    gc.freeze()  # or each full collection would walk all of torch, in the middle of some step
    runner = Runner(loaded.engine)
    loop = asyncio.new_event_loop()
    requests = loop.run_until_complete(_open(arguments, runner, loaded, secret, listener))
    life = Life(runner, requests, end)
    loop.add_signal_handler(signal.SIGTERM, life.drain)
    loop.call_soon(life.beat)
    threading.Thread(target=loop.run_forever, name="sockets", daemon=True).start()
    return partial(runner.run, requests.emit)


async def _open(
    arguments: Namespace, runner: Runner, loaded: Loaded, secret: bytes, listener: socket.socket | None
) -> Requests:
    transfers = Transfers(runner, loaded.info, secret)
    if listener:
        transfers.listen(listener)
    requests = Requests(runner, loaded.info, transfers, loaded.grammars)
    try:
        await wire.listen(arguments.requests, requests.converse)
        await wire.serve(arguments.control, control.methods(runner, loaded.info, requests.announce))
    except OSError as error:
        raise OSError(f"can't listen at {arguments.requests} and {arguments.control}: {error}") from error
    return requests


def _listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"--kv-listen must be HOST:PORT, not {address!r}")
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=ports.family(host))
    except OSError as error:
        raise OSError(f"can't listen for KV at {address}: {error.strerror}") from error
