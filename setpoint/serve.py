"""Starts the control plane with everything that it runs, and stops it all again."""

import fcntl
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from enforcers.enforcer import Enforcers
from intent.cluster import Cluster
from intent.errors import InputError
from planner import preview
from planner.controller import Controller
from planner.rounds import Rounds
from planner.site import Site
from setpoint.advisor import advisor_for
from setpoint.api.app import create_app
from setpoint.control import ControlPlane, SystemClock
from setpoint.corrections import Corrections
from setpoint.credentials import Credentials
from setpoint.endpoints import translation_endpoint
from setpoint.fleet import Fleet, StartError
from setpoint.secrets import kept_secret
from setpoint.state import TOKEN_FILE
from setpoint.store import Store
from setpoint.translation import Translator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Server:
    url: str
    inference_url: str
    token: str
    site: Site


def serve(cluster: Cluster, state: Path, host: str, port: int, inference_port: int) -> None:
    """Until a signal says to stop."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.WARNING)
    logging.getLogger("setpoint").setLevel(logging.INFO)
    try:
        with stop_on_signals(), running(cluster, state, host, port, inference_port) as server:
            for note in preview.notes(server.site):
                log.warning("%s", note)
            log.info("ready: control on %s, inference on %s, state in %s", server.url, server.inference_url, state)
            threading.Event().wait()
    except KeyboardInterrupt:
        log.info("stopped")


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """The first signal raises KeyboardInterrupt. Later ones are ignored, so that cleaning up is never cut short."""

    def interrupt(*_: object) -> None:
        for each in handled:
            signal.signal(each, signal.SIG_IGN)
        raise KeyboardInterrupt

    handled = [each for each in STOP_SIGNALS if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN]
    previous = {each: signal.signal(each, interrupt) for each in handled}
    try:
        yield
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)


@contextmanager
def running(cluster: Cluster, state: Path, host: str, port: int, inference_port: int) -> Iterator[Server]:
    state = state.absolute()
    with ExitStack() as stack:
        stack.enter_context(_owning(state))
        listener = stack.enter_context(_bound(host, port))
        token = os.environ.get("SETPOINT_TOKEN", "").strip() or kept_secret(state / TOKEN_FILE)
        store = Store(state / "setpoint.db")
        stack.callback(store.close)
        fleet = Fleet(cluster, state, host, inference_port)
        stack.callback(fleet.stop)
        advisor = advisor_for(fleet, state)
        stack.callback(advisor.close)
        translator = Translator(Corrections(store), translation_endpoint(cluster.planner))
        if cluster.workers:
            log.info("loading %s; the first start also measures its formats, for about a minute", cluster.model)
        site = fleet.start()
        controller = Controller(site, store, Enforcers(fleet.sockets), Rounds(advisor), SystemClock())
        plane = ControlPlane(controller, store, fleet, translator)
        plane.start()
        stack.callback(plane.stop)
        stack.enter_context(_answering(plane, Credentials(store, token), listener))
        url = f"{fleet.inference_url.rpartition(':')[0]}:{listener.getsockname()[1]}"
        yield Server(url, fleet.inference_url, token, site)


@contextmanager
def _owning(state: Path) -> Iterator[None]:
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (state / "lock").open("w")
    except OSError as error:
        raise InputError(f"{state} cannot be the state folder: {error.strerror}; choose another with --state") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"another `setpoint serve` uses {state}; stop it, or choose another --state") from None
        yield


def _bound(host: str, port: int) -> socket.socket:
    """Bound before models load, so that a port in use is an error at once. It refuses connections until all is up."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise StartError(f"cannot listen on {host}:{port}: {error.strerror}; choose another with --port") from None
    return listener


@contextmanager
def _answering(plane: ControlPlane, credentials: Credentials, listener: socket.socket) -> Iterator[None]:
    app = create_app(plane, credentials, lambda: server.should_exit)
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=3, lifespan="off")
    server: uvicorn.Server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="api")
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise StartError("the API did not start; choose another --port")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join()
