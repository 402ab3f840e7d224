"""The command line. A command imports what is heavy only when it runs, so that the light ones start at once."""

import sys


def main() -> None:
    try:
        from setpoint.cli.app import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
