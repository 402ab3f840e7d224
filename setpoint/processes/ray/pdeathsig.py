"""`python -m setpoint.processes.ray.pdeathsig PARENT COMMAND...` runs a command that gets SIGTERM when PARENT ends.

Ray counts an actor's GPU as free once the actor is gone, so a worker must not outlive it.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def main(parent: str, *argv: str) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() == int(parent):
        os.execvp(argv[0], argv)


if __name__ == "__main__":
    main(*sys.argv[1:])
