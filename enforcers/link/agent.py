"""The link agent: the one privileged process. It shapes one interface and answers on a Unix socket."""

import argparse
import asyncio
import functools
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from enforcers.link.errors import LinkError
from enforcers.link.kernel import netns
from engine.ipc import wire
from engine.process import logs

MEMORY_SUFFIX = ".before"  # of the file, beside the control socket, that holds the qdiscs to restore
T = TypeVar("T")


async def run(interface: str, control: Path, take_over: bool, ingress: bool) -> None:
    # pyroute2 is installed on Linux only.
    from enforcers.link.controller import TICK_S, LinkController
    from enforcers.link.kernel.netlink import Netlink
    from enforcers.link.shaper import Shaper

    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    # pyroute2's blocking API cannot run inside an event loop. One thread also puts all changes in one order.
    thread = ThreadPoolExecutor(1)

    def in_thread(function: Callable[..., T], *arguments: object, **named: object) -> Awaitable[T]:
        return loop.run_in_executor(thread, functools.partial(function, *arguments, **named))

    netlink = await in_thread(Netlink)
    shaper = await in_thread(Shaper, netlink, interface, control.with_suffix(MEMORY_SUFFIX), take_over, ingress)
    await in_thread(shaper.check)
    controller = LinkController(netlink, shaper)
    methods: dict[str, Callable[..., object]] = {
        "knobs": controller.knobs,
        "configure": controller.configure,
        "report": controller.report,
    }
    server = await wire.serve(control, {name: functools.partial(in_thread, each) for name, each in methods.items()})
    while not stopping.is_set():
        await asyncio.sleep(TICK_S)
        await in_thread(controller.tick)
    # A crash does not come here: it leaves the link shaped, for the next agent to adopt.
    server.close()
    control.unlink(missing_ok=True)
    thread.submit(shaper.release).result()
    thread.submit(netlink.close).result()
    thread.shutdown()


def release(interface: str, namespace: str | None, control: Path) -> None:
    """Restores the interface of an agent that was killed."""
    from enforcers.link.kernel.netlink import Netlink
    from enforcers.link.shaper import Shaper

    if namespace and not netns.path_of(namespace).exists():
        return  # its interfaces have gone, or have lost their qdiscs in moving out
    if namespace:
        netns.enter(namespace)
    with _claim(interface), Netlink() as netlink:
        Shaper(netlink, interface, control.with_suffix(MEMORY_SUFFIX), take_over=False, with_ingress=False).release()


def _claim(interface: str) -> socket.socket:
    """Locks the interface, or two agents would undo each other for ever. The lock is an abstract Unix socket."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0setpoint-link/{interface[:64]}")
    except OSError:
        raise LinkError(f"another Setpoint link agent already shapes {interface}; stop it first") from None
    return claim


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True)
    parser.add_argument("--interface", required=True)
    parser.add_argument("--netns", help="a name or a path")
    parser.add_argument("--control", required=True, type=Path)
    parser.add_argument("--take-over", action="store_true", help="replace someone else's root qdisc until we stop")
    parser.add_argument("--ingress", action="store_true", help="also shape what arrives")
    parser.add_argument("--release", action="store_true", help="only remove what a killed agent left")
    arguments = parser.parse_args()
    logs.configure(f"link/{arguments.name}", logging.WARNING)
    try:
        if sys.platform != "linux":
            raise LinkError("shaping needs Linux; remove the link from the cluster file")
        if arguments.release:
            release(arguments.interface, arguments.netns, arguments.control)
            return
        if arguments.netns:
            netns.enter(arguments.netns)
        with _claim(arguments.interface):
            asyncio.run(run(arguments.interface, arguments.control, arguments.take_over, arguments.ingress))
    except (LinkError, OSError) as error:
        print(f"link {arguments.name}: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
