"""Every limit of the gateway. docs/reference/limits.md has the same table."""

BODY_BYTES = 4 * 2**20
EXTERNAL_BODY_BYTES = 32 * 2**20  # with external workers, which take images
JSON_COMMAS = 2**21  # as many as fit into BODY_BYTES
BODY_WAIT_S = 30
JSON_DEPTH = 64
JSON_CONTAINERS = 100_000  # arrays and objects
MESSAGES = 4096
TOOLS = 128
SCHEMA_BYTES = 64 * 2**10  # of one schema, regular expression or grammar
GRAMMAR_BYTES = 2**20  # of all that one request has enforced
CHOICES = 128  # prompts times n
STOP_STRINGS = 16
STOP_CHARS = 256
STOP_TOKENS = 256
TOP_LOGPROBS = 20
SALT_CHARS = 256

OPEN_REQUESTS = 4096  # of all classes together
PACED_BACKLOG_S = 30  # under a token rate limit, a class that is owed more than this takes no new request
READER_STALL_S = 60
IDLE_S = 120  # past the usual proxies' own, or one may send just as its connection is closed
WORKER_BACKLOG_BYTES = 256 * 2**20  # a worker that leaves this much unread counts as lost
WORKER_SILENT_S = 60  # one that holds requests and says nothing for this long counts as lost
CONFIG_WAIT_S = 3  # of a new gateway, for its knobs; the control plane looks once a second

UNCLAIMED_NAMES = 32
UNCLAIMED_CHARS = 64
UNCLAIMED_KEPT_S = 300
UNREPORTED_SECONDS = 4096  # entries of one class and one second; beyond it, older ones are merged
BATCHES_KEPT = 16  # reports that can be asked for again
PAUSE_S = 1  # a gateway that has not run for this long was paused
PAUSES_KEPT = 64
SHAPES_A_SECOND = 32
