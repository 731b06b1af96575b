"""The limits on clients' requests. Those of the wire are in `tokenwire_protos.validation`."""

MAX_HEADER_BYTES = 32 << 10  # for each
MAX_HEADERS = 128
MAX_BODY_BYTES = 32 << 20
MAX_FORM_BYTES = 16 << 20
MAX_FORM_PARTS = 64
MAX_FORM_FIELD_BYTES = 64 << 10  # of the text beside a recording
MAX_FORM_HEADERS = 8  # for each part
MAX_FORM_HEADER_BYTES = 8 << 10  # for each header
MAX_JSON_DEPTH = 128
MAX_JSON_VALUES = 3_200_000  # more than 16 MiB holds of five-digit token IDs
VALUES_PER_JSON_OBJECT = 8  # a string, key, list or object takes that much longer than a number
MAX_CHOICES = 128
MAX_MESSAGES = 16_384
MAX_TOOLS = 1024
MAX_STOP_STRINGS = 32
MAX_STOP_CHARS = 1024
MAX_GBNF_CHARS = 32 << 10
MAX_GBNF_RULES = 512
MAX_GRAMMAR_BYTES_FOR_ALL_PROMPTS = 4 << 20  # each prompt of a request has its own copy
MAX_WHOLE_LOGPROBS = 1_000_000
MAX_TOKENIZE_CHARS = 4_000_000
MAX_DETOKENIZE_TOKENS = 1_000_000
MAX_PROMPT_CACHE_BYTES = 64 << 20  # for each version of a model
QUICK_TEMPLATE_CPU_S = 0.25  # a template that takes longer starts again among the slow ones
MAX_TEMPLATE_CPU_S = 20
MAX_SPEECH_CHARS = 100_000
MAX_WHOLE_CHAT_AUDIO_BYTES = 32 << 20
MAX_VOICE_SAMPLE_S = 60  # the rest is not read
MAX_RECORDING_BYTES = 25 << 20  # to transcribe
MAX_RECORDING_FORM_BYTES = MAX_RECORDING_BYTES + (256 << 10)
MAX_RECORDING_HOURS = 4
MAX_UNREAD_BYTES = 4 << 20
PACED_UNREAD_BYTES = 128 << 10  # output that can wait for its client does so above this
REQUEST_TIMEOUT_S = 60  # for a client to send its request
UNREAD_TIMEOUT_S = 120  # for a client to read any of its reply
IDLE_TIMEOUT_S = 600  # for a Realtime session, or a gRPC call that speaks or listens
MAX_GRPC_MESSAGE_BYTES = 16 << 20
MAX_WAITING_GRPC_CALLS = 4096  # for their request to be read
GRPC_CONNECTION_AGE_S = 30  # then its client opens another for new calls, and running ones go on

# Stored responses.
MAX_STORED_BYTES = 128 << 20  # in memory
STORED_IN_MEMORY_S = 24 * 3600
STORED_IN_REDIS_S = 30 * 24 * 3600
STORE_TIMEOUT_S = 3

# Realtime.
MAX_SESSIONS = 2048  # with the gRPC calls that listen
MAX_EVENT_BYTES = 1 << 20
MAX_APPEND_BYTES = 15 << 20  # of audio, whose event is larger
MAX_HISTORY_BYTES = 2 << 20
MAX_RESPONSES_PER_SESSION = 8  # at a time

# Live audio, over Realtime or gRPC.
MAX_TURN_S = 900
MAX_TURN_WAIT_MS = 10_000  # for the padding before a turn, and the silence after it
STALLED_AUDIO_S = 2  # without any, after which a drain no longer waits for a turn
MAX_PENDING_TURNS = 8  # being transcribed. More audio waits

# What all clients together may cost: see `budget.py`.
BUDGET_BYTES = 256 << 20
HUGE_REQUESTS_BUDGET_BYTES = 192 << 20
MIN_BACKLOGS_BUDGET_BYTES = 32 << 20  # which they have even if huge requests hold all of theirs
SMALL_REQUEST_BYTES = 64 << 10
ORDINARY_REQUEST_BYTES = 2 << 20
