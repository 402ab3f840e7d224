"""The command line. A command imports what is heavy only when it runs, so that the light ones start at once."""

import gc
import sys


def main() -> None:
    try:
        from setpoint.cli.app import run

        status = run(sys.argv[1:])
        gc.freeze()  # spares the interpreter's last collection, a tenth of a short command's time
        sys.exit(status)
    except KeyboardInterrupt:
        sys.exit(130)
