"""What the tests of limits share with their benchmark."""

import http.client
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.clients import COMPLETIONS, TIMEOUT_S, Reply, get, metric
from tests.support.processes import long_context_model
from tests.support.scoring_worker import scoring_worker

WORD_ID = 2229  # " word"
MB = 1_000_000


def start_worker(cluster, step_s=0.002, tokens_per_step=50):
    """Every reply is as many words as `max_tokens` asks for."""
    timing = {"step_s": step_s, "tokens_per_step": tokens_per_step}
    return scoring_worker(cluster, [[WORD_ID] * 1_000_000], long_context_model(cluster), **timing)


def start_short_worker(cluster):
    """The model `short`, whose context is 8,192 tokens. It writes 200 a second."""
    return cluster.replay_worker([[WORD_ID] * 8000], name="short", step_s=0.005)


def completion(**fields):
    return {"model": "replay", "prompt": "Hi", "max_tokens": 1, **fields}


def connect(router):
    url = urlsplit(router.address)
    return socket.create_connection((url.hostname, url.port), timeout=TIMEOUT_S)


def send_head(connection, *headers, path=COMPLETIONS):
    lines = [f"POST {path} HTTP/1.1", "Host: router", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode())
    return connection


def unfinished_upload(router, num_bytes):
    """Gives a connection that has sent all of its body but the last byte."""
    connection = send_head(connect(router), f"Content-Length: {num_bytes}")
    with suppress(ConnectionError):
        connection.sendall(b" " * (num_bytes - 1))
    return connection


def read_reply(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


def active_requests(router):
    return metric(get(router, "/metrics").body.decode(), "tokenwire_active_requests")


def held_bytes(router, headers=None):
    return metric(get(router, "/metrics", headers).body.decode(), "tokenwire_held_bytes")


def slow_schema(name):
    """llguidance compares each of these patterns with every other, which would take minutes."""
    patterns = {f"^{name}{n}x[a-z]+$": {} for n in range(10_000)}
    return {"type": "object", "patternProperties": patterns}


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
