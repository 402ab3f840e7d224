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
EMBEDDING_INPUTS = 2048
EMBEDDING_WINDOW = 64  # of one request's inputs are in flight at once
STOP_STRINGS = 16
STOP_CHARS = 256
STOP_TOKENS = 256
TOP_LOGPROBS = 20
SALT_CHARS = 256
TENANT_CHARS = 64
REQUEST_ID_CHARS = 128
TOKENIZED_TOKENS = 2**19  # of a prompt that is only counted
TOKENIZE_REQUESTS = 256
TOKENIZE_WAIT_S = 30  # for an external worker

RESPONSE_KEPT_S = 86400
STORED_RESPONSES_BYTES = 2**30
ACCESS_LOG_BYTES = 64 * 2**20
UNWRITTEN_ACCESS_LINES = 50_000

# Of all classes together. admission/capacity.py divides these three.
OPEN_REQUESTS = 8192
OPEN_SEQUENCES = 8192
OPEN_BODY_BYTES = 512 * 2**20
TENANTS = 10_000  # that name themselves, in one class
TENANT_KEPT_S = 32 * 86400  # outlasts every budget's period
HELD_TOKENS = 8192  # of a budget, for each sequence that may be longer or states no max_tokens
PACED_BACKLOG_S = 30  # under a token rate limit, a class that is owed more than this takes no new request
READER_STALL_S = 60
IDLE_S = 120  # past the usual proxies' own, or one may send just as its connection is closed
WORKER_BACKLOG_BYTES = 256 * 2**20  # a worker that leaves this much unread counts as lost
WORKER_SILENT_S = 60  # one that holds requests and says nothing for this long counts as lost
CONFIG_WAIT_S = 3  # of a new gateway, for its knobs; the control plane looks once a second

FILE_BYTES = 200 * 2**20
UPLOAD_S = 3600
JOB_ROWS = 50_000
CUSTOM_ID_CHARS = 512
JOB_ERRORS = 20  # that the check of an input file reports
JOB_WINDOW_S = 7 * 86400
ROW_TRIES = 3  # when workers fail; a refusal for load is no try
UNFINISHED_JOBS_OF_A_KEY = 200
UNFINISHED_JOBS = 1000
RECORDS_OF_A_KEY = 10_000  # files and jobs
RECORDS = 50_000
STORED_BYTES_OF_A_KEY = 8 * 2**30
STORED_BYTES = 32 * 2**30
FREE_DISK_BYTES = 256 * 2**20  # left to the control plane's database
LEAST_STORED_S = 3600
STORED_S = 30 * 86400
ROWS_QUEUED = 32  # of one class and model, for each worker: rows that await their first token
ROWS_IN_FLIGHT = 1024
ROW_BYTES_IN_FLIGHT = 64 * 2**20

UNCLAIMED_NAMES = 32
UNCLAIMED_CHARS = 64
UNCLAIMED_KEPT_S = 300
UNREPORTED_SECONDS = 4096  # entries of one class and one second; beyond it, older ones are merged
BATCHES_KEPT = 16  # reports that can be asked for again
PAUSE_S = 1  # a gateway that has not run for this long was paused
PAUSES_KEPT = 64
SHAPES_A_SECOND = 32
