"""gRPC settings and conventions that only work when both ends have them."""

from collections.abc import Iterator

from tokenwire_protos.v1 import worker_pb2 as pb

MAX_MESSAGE_BYTES = 64 << 20

# Both ends ping a silent peer, to find one that is frozen or cut off: TCP takes many minutes.
PING_INTERVAL_S = 5
PING_TIMEOUT_S = 5

SERVER_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", PING_INTERVAL_S * 1000),
    ("grpc.keepalive_timeout_ms", PING_TIMEOUT_S * 1000),
    ("grpc.http2.ping_timeout_ms", PING_TIMEOUT_S * 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # By default a server hangs up on a client that pings more than once in five minutes.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    # By default a second server on the same port would silently take a share of the connections.
    ("grpc.so_reuseport", 0),
]

# Among the tokenizer's files, this one holds the name of a worker's --tool-format.
TOOL_FORMAT_FILE = "tool_format.txt"

_FILE_CHUNK_BYTES = 1 << 20


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_files(files: dict[str, bytes]) -> Iterator[pb.FileChunk]:
    """Cuts a tokenizer's files into the messages that `GetTokenizer` streams."""
    for name, data in files.items():
        for start in range(0, len(data), _FILE_CHUNK_BYTES):
            yield pb.FileChunk(name=name, data=data[start : start + _FILE_CHUNK_BYTES])
