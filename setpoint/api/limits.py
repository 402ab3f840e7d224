"""The limits of the control port. docs/reference/limits.md lists them with all the others."""

BODY_BYTES = 2 * 2**20
BODY_WAIT_S = 30
READER_STALL_S = 60
CONNECTIONS = 4096
IDLE_S = 75  # well past clients' own, or one may send just as its connection is closed

# Each token has these to itself, so that a script gone wrong shuts out nobody else.
REQUESTS_PER_S = 200
BURST_REQUESTS = 10_000
OPEN_REQUESTS = 256
OPEN_STREAMS = 256
