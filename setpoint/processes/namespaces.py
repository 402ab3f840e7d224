"""`python -m setpoint.processes.namespaces NETNS COMMAND...` runs a command in a network namespace."""

import os
import sys
from collections.abc import Sequence

from enforcers.link.errors import LinkError
from enforcers.link.kernel import netns


def in_netns(namespace: str, argv: Sequence[str]) -> list[str]:
    """A command line that runs `argv`, with the same process id, in a namespace given by name or path."""
    return [sys.executable, "-P", "-m", "setpoint.processes.namespaces", namespace, *argv]


def main(namespace: str, *argv: str) -> None:
    try:
        netns.enter(namespace)
        os.execvp(argv[0], argv)
    except (LinkError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main(*sys.argv[1:])
