"""Getting the right to make network namespaces, making them, and calling functions inside them.

As a program, `python -m setpoint.lab.namespaces COMMAND...` runs a command in a new user namespace.
"""

import errno
import functools
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from enforcers.link.kernel import netns

T = TypeVar("T")
_IN_USER_NAMESPACE = [sys.executable, "-P", "-m", "setpoint.lab.namespaces"]


def call_in(namespace: str, function: Callable[[], T]) -> T:
    """Call `function` inside a namespace. Sockets that it opens stay there, and any thread may use them."""

    def inside() -> T:
        netns.enter(namespace)
        return function()

    return _in_own_thread(inside)


def new_netns() -> int:
    """A descriptor that is the only hold on a new namespace, so the namespace cannot outlive this process."""

    def make() -> int:
        netns.unshare(netns.CLONE_NEWNET)
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    return _in_own_thread(make)


def _in_own_thread(function: Callable[[], T]) -> T:
    # Without root there is no way back into the host's namespace, so the thread that leaves it is thrown away.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def enter_user_namespace() -> None:
    """Gain the right to make a lab, if this process lacks it and the kernel grants it.

    The process keeps the host's network, and appears to itself as root. Only a process with one thread can move, so
    one with more is started again from its command line: call this before anything that must not happen twice.
    """
    if sys.platform != "linux" or _is_privileged():
        return
    try:
        _become_root()
    except OSError as error:
        if error.errno == errno.EINVAL and unavailable() is None:
            os.execv(sys.executable, [*_IN_USER_NAMESPACE, sys.executable, *sys.orig_argv[1:]])


def _is_privileged() -> bool:
    cap_net_admin, cap_sys_admin = 1 << 12, 1 << 21
    effective = int(Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0], 16)
    return bool(effective & cap_net_admin and effective & cap_sys_admin)


def _become_root() -> None:
    user, group = os.geteuid(), os.getegid()
    netns.unshare(netns.CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


@functools.cache
def unavailable() -> str | None:
    """Why this user cannot have a shaped lab here, even after `enter_user_namespace`. A child process tries it."""
    if sys.platform != "linux":
        return "network namespaces and tc need Linux"
    trial = [sys.executable, "-P", "-m", "setpoint.lab.trial"]
    done = subprocess.run(trial if _is_privileged() else _IN_USER_NAMESPACE + trial, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2] or f"a trial network ended with status {done.returncode}"


def main(*argv: str) -> None:
    try:
        _become_root()
    except OSError as error:
        sys.exit(
            f"this kernel gives no user namespace ({error.strerror}); run as root, or allow them "
            "(sysctl user.max_user_namespaces, kernel.apparmor_restrict_unprivileged_userns)"
        )
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    main(*sys.argv[1:])
