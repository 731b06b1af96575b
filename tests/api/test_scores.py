"""Token IDs and the logprobs of prompts, in the shapes that vLLM gives them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.fleet.streams import Stream
from tests.limits.support import held_bytes
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    call,
    chat_body,
    choices_of,
    engine_load,
    grpc_address,
    worker_stub,
)
from tests.support.processes import long_context_model, wait_until
from tests.support.replies import END_OF_TURN
from tests.support.text import encode
from tokenwire_protos.v1 import worker_pb2 as pb

START_OF_TURN, WORD, THE = 1, 2229, 260
PROMPT = encode("Say hello now")
REPLY = [*encode("안녕 🎉"), START_OF_TURN, *encode(" there"), END_OF_TURN]
SCORING = ["FEATURE_LOGPROBS", "FEATURE_PROMPT_LOGPROBS"]


def start_worker(cluster, sequence=REPLY, features=SCORING, **options):
    """Every token has the logprob -3, behind " word" and " the"."""
    reply = {"sequence": sequence, "logprob": -3, "top_logprobs": {WORD: -1, THE: -2}}
    script = {"replies": [reply], "features": features, "step_s": 0} | options
    return cluster.replay_worker([sequence], **script)


@pytest.fixture(scope="module")
def scorer(module_cluster):
    worker = start_worker(module_cluster, model=long_context_model(module_cluster))
    return module_cluster.router([worker], "--grpc-port", 0)


def completion(**fields):
    return {"model": "replay", "prompt": PROMPT, "max_tokens": 100} | fields


def complete(router, stream=False, **fields):
    """The choices of a completion, with those of a stream put together."""
    reply = call(router, COMPLETIONS, completion(stream=stream, **fields))
    assert reply.status == 200, reply.body
    return put_together(reply.events) if stream else reply.json()["choices"]


def put_together(events):
    assert events[-1] == "[DONE]"
    choices = {}
    for chunk in choices_of(events):
        whole = choices.setdefault(chunk.pop("index"), {"text": "", "logprobs": {}})
        whole["text"] += chunk.pop("text")
        whole["finish_reason"] = chunk.pop("finish_reason")
        for lists, more in (whole["logprobs"], chunk.pop("logprobs") or {}), (whole, chunk):
            for name, values in more.items():
                lists.setdefault(name, []).extend(values)
    return [choices[index] for index in sorted(choices)]


@pytest.mark.parametrize("stream", [False, True])
def test_an_echo_has_a_logprob_for_every_token_up_to_the_end_token(scorer, stream):
    prompts = [PROMPT, [THE], PROMPT * 30]
    fields = {"echo": True, "logprobs": 1, "return_tokens_as_token_ids": True, "n": 2}
    choices = complete(scorer, stream, prompt=prompts, **fields)
    assert choices[0]["text"] == "Say hello now안녕 🎉 there" and len(choices) == 6
    for index, choice in enumerate(choices):
        names = [f"token_id:{n}" for n in prompts[index // 2] + REPLY]
        assert choice["logprobs"] == {
            "tokens": names,
            "token_logprobs": [None] + [-3] * len(names[1:]),
            "top_logprobs": [None] + [{f"token_id:{WORD}": -1, name: -3} for name in names[1:]],
            "text_offset": [len("".join(names[:n])) for n in range(len(names))],
        }


@pytest.mark.parametrize("stream", [False, True])
def test_max_tokens_of_0_gives_only_the_prompt(scorer, stream):
    (scored,) = complete(scorer, stream, echo=True, logprobs=0, max_tokens=0)
    (plain,) = complete(scorer, stream, echo=True, max_tokens=0)
    assert scored["logprobs"]["tokens"] == ["Say", " hello", " now"] and not plain["logprobs"]
    for choice in scored, plain:
        assert (choice["text"], choice["finish_reason"]) == ("Say hello now", "length")


def test_prompt_logprobs_rank_the_prompts_own_token_and_the_likeliest(scorer):
    word = {str(WORD): {"logprob": -1, "rank": 1, "decoded_token": " word"}}
    hello = {str(PROMPT[1]): {"logprob": -3, "rank": 3, "decoded_token": " hello"}}
    (choice,) = complete(scorer, prompt_logprobs=1, echo=True, logprobs=2)
    assert choice["prompt_logprobs"][:2] == [None, hello | word]
    assert len(choice["prompt_logprobs"]) == 3
    assert choice["logprobs"]["top_logprobs"][1] == {" word": -1, " the": -2, " hello": -3}

    chat = call(scorer, CHAT, chat_body(prompt_logprobs=0, n=2)).json()
    prompt_ids = call(scorer, "/tokenize", chat_body()).json()["tokens"]
    assert [list(place) for place in chat["prompt_logprobs"][1:]] == [
        [str(n)] for n in prompt_ids[1:]
    ]
    assert not any("prompt_logprobs" in choice for choice in chat["choices"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_completion_returns_its_token_ids(scorer, stream):
    choices = complete(scorer, stream, prompt=["Say hello now", " the"], return_token_ids=True)
    found = [(choice["prompt_token_ids"], choice["token_ids"]) for choice in choices]
    assert found == [(PROMPT, REPLY), ([THE], REPLY)]
    (stopped,) = complete(scorer, stream, return_token_ids=True, stop=" th")
    assert (stopped["text"], stopped["token_ids"]) == ("안녕 🎉", REPLY[:-1])


def test_a_chat_returns_its_token_ids_with_one_logprob_each(scorer):
    body = chat_body(return_token_ids=True, logprobs=True)
    prompt_ids = call(scorer, "/tokenize", body).json()["tokens"]
    whole = call(scorer, CHAT, body).json()
    (choice,) = whole["choices"]
    assert (whole["prompt_token_ids"], choice["token_ids"]) == (prompt_ids, REPLY)
    assert len(choice["logprobs"]["content"]) == len(REPLY)

    events = call(scorer, CHAT, body | {"stream": True}).events
    first, *others = [event for event in events if isinstance(event, dict)]
    assert first["prompt_token_ids"] == prompt_ids
    assert first["choices"][0]["delta"]["role"] == "assistant"
    assert [n for chunk in choices_of(others) for n in chunk["token_ids"]] == REPLY
    assert not any("role" in chunk["delta"] for chunk in choices_of(others))


def test_special_tokens_are_shown_to_those_alone_who_ask(scorer):
    for skips in False, True, False:
        (choice,) = complete(scorer, skip_special_tokens=skips)
        assert choice["text"] == f"안녕 🎉{'' if skips else '<|im_start|>'} there"
        assert set(choice) == {"index", "text", "logprobs", "finish_reason"}


def test_a_long_prompts_scores_reach_a_stream_and_a_whole_reply_alike(scorer):
    fields = {"prompt": [THE] * 100_000, "echo": True, "logprobs": 2, "max_tokens": 0}
    (streamed,), (whole,) = (complete(scorer, stream, **fields) for stream in (True, False))
    assert streamed["logprobs"] == whole["logprobs"]
    assert len(whole["logprobs"]["tokens"]) == 100_000
    wait_until(lambda: held_bytes(scorer) == 0)


@pytest.mark.parametrize(
    ("path", "fields", "param", "words"),
    [
        (COMPLETIONS, {"max_tokens": 0}, "max_tokens", "at least 1"),
        (COMPLETIONS, {"prompt_logprobs": 21}, "prompt_logprobs", "<= 20"),
        (COMPLETIONS, {"prompt_logprobs": 1, "stream": True}, "prompt_logprobs", "in a stream"),
        (
            COMPLETIONS,
            {"prompt": [THE] * 5000, "echo": True, "logprobs": 1, "n": 101},
            "echo",
            "limit is 1,000,000",
        ),
        (CHAT, {"return_token_ids": True, "include_reasoning": False}, "return_token_ids", "undo"),
        (RESPONSES, {"return_token_ids": True}, "return_token_ids", "not supported"),
        (RESPONSES, {"prompt_logprobs": 0}, "prompt_logprobs", "not supported"),
    ],
)
def test_what_cannot_be_given_is_refused(scorer, path, fields, param, words):
    body = completion() if path == COMPLETIONS else chat_body(input="Hi")
    reply = call(scorer, path, body | fields)
    assert (reply.status, reply.error["param"]) == (400, param) and words in reply.error["message"]


def test_scores_are_sent_once_through_a_failover(cluster):
    sequence = [*range(1000, 1150), END_OF_TURN]
    first = start_worker(cluster, sequence, step_s=0.02)
    second = start_worker(cluster, sequence, step_s=0.02)
    router = cluster.router([first, second], "--grpc-port", 0)
    fields = {"echo": True, "logprobs": 1, "return_token_ids": True, "max_tokens": 1000}
    with worker_stub(grpc_address(router)) as stub:
        streams = [Stream(router, spread=True, prompt=[n, n], **fields) for n in (500, 600)]
        asked = (pb.GenerateRequest(prompt_ids=[n, n], prompt_logprobs=1) for n in (700, 800))
        calls = [stub.Generate(request, timeout=60) for request in asked]
        openings = [next(each) for each in calls]
        for stream in streams:
            stream.read_some_text()
        assert engine_load(first) == 2
        first.kill()
        for opening, rest in zip(openings, map(list, calls), strict=True):
            assert opening.prompt_logprobs.logprobs == [-3]
            assert not any(each.HasField("prompt_logprobs") for each in rest)
            assert [n for each in (opening, *rest) for n in each.token_ids] == sequence

    for stream in streams:
        (choice,) = put_together(stream.read_all().events)
        assert choice["token_ids"] == sequence and len(choice["prompt_token_ids"]) == 2
        assert choice["logprobs"]["token_logprobs"] == [None] + [-3] * (1 + len(sequence))
    assert sum(stream.num_failovers for stream in streams)


def test_a_worker_that_cannot_score_fails_the_request_by_name(cluster):
    """It takes over from one that could, after the request was accepted."""
    able = start_worker(cluster, prefill_s=3600)
    router = cluster.router([able])
    body = completion(echo=True, logprobs=1)
    with ThreadPoolExecutor() as clients:
        waiting = clients.submit(call, router, COMPLETIONS, body)
        wait_until(lambda: engine_load(able))
        able.kill()
        port = able.address.rpartition(":")[2]
        launcher = Path(__file__).parents[1] / "fleet/worker_that_ignores_scores.py"
        start_worker(cluster, features=SCORING[:1], port=port, launcher=launcher)
        assert "may need an upgrade" in waiting.result().error["message"]
    refusal = call(router, COMPLETIONS, body)
    assert refusal.status == 400 and "no logprobs of the prompt" in refusal.error["message"]
