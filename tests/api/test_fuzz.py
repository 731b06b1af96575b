"""Seeded requests made from each route's own schema. None may get a 500, or hang."""

import random
from collections import Counter
from urllib.parse import quote

import msgspec
import pytest

from tests.support.agents import agent_body
from tests.support.audio import to_wav, tone
from tests.support.clients import (
    CHAT,
    COMPLETIONS,
    COUNT_TOKENS,
    MESSAGES,
    RESPONSES,
    call,
    chat_body,
)
from tests.support.recordings import TRANSCRIPTIONS, upload
from tests.support.speech import REFERENCE_VOICE, SPEECH, VOICES, speech_body
from tests.support.whisper import END, whisper_folder
from tokenwire_router.api.anthropic.messages import MessagesRequest
from tokenwire_router.api.app import create_app
from tokenwire_router.api.openai.chat import ChatRequest
from tokenwire_router.api.openai.completions import CompletionRequest
from tokenwire_router.api.openai.responses import ResponsesRequest
from tokenwire_router.api.openai.speech import CreateSpeechRequest
from tokenwire_router.api.openai.tokenize import DetokenizeRequest, TokenizeRequest
from tokenwire_router.api.openai.transcription_fields import TranscriptionFields
from tokenwire_router.api.openai.voices import VoiceRequest

# Each route's request types, and a good request to spoil.
POSTS = {
    CHAT: ([ChatRequest], agent_body(CHAT)),
    COMPLETIONS: ([CompletionRequest], {"model": "hermes", "prompt": "Hello"}),
    RESPONSES: ([ResponsesRequest], agent_body(RESPONSES)),
    MESSAGES: ([MessagesRequest], agent_body(MESSAGES)),
    COUNT_TOKENS: ([MessagesRequest], agent_body(MESSAGES)),
    "/tokenize": ([TokenizeRequest, ChatRequest], agent_body(CHAT)),
    "/detokenize": ([DetokenizeRequest], {"model": "hermes", "tokens": [1, 2]}),
    SPEECH: ([CreateSpeechRequest], speech_body()),
    VOICES: ([VoiceRequest], {"name": "fuzzed", "global_codes": REFERENCE_VOICE}),
}
FORMS = [TRANSCRIPTIONS, TRANSCRIPTIONS.replace("transcriptions", "translations")]
ROUTES = [
    (route.method, route.resource.canonical)
    for route in create_app(None).router.routes()
    if route.method != "HEAD" and route.resource.canonical not in FORMS
]

STRINGS = [
    *("", " ", "a", "0", "-1", "²", "\0", "\r\n", "%b%d", "{{ 1 }}", "../x", "\ufdd0", "é🎉"),
    *("<|im_end|>", "</think>", "x" * 300, "{}", '{"a": ', "hermes", "spark", "none", "audio"),
    *("function", "get_time", "text", "message", "function_call", "function_call_output"),
    *("reasoning", "namespace", "custom", "custom_tool_call", "custom_tool_call_output", "image"),
    *("thinking", "tool_use", "tool_result", "enabled", "disabled", "additional_tools"),
]
NUMBERS = [0, 1, 2, 3, -1, 20, 129, 0.5, -0.0, 1e-320, 1e308, 2**31, 2**32, 2**63, 2**64, -(10**30)]


class Fuzzer(random.Random):
    def body(self, types, good):
        schema = msgspec.json.schema(self.choice(types))
        self._definitions = schema["$defs"]
        fields = self._resolve(schema)["properties"]
        # A field with no schema is one that is always refused, so it is seldom worth a request.
        weights = [1 if set(field) - {"default"} else 0.1 for field in fields.values()]
        names = self.choices(list(fields), weights, k=self.randint(1, 3))
        spoilt = {name: self.value(fields[name]) for name in names}
        return good | {"stream": self.random() < 0.5} | spoilt

    def value(self, schema):
        schema = self._resolve(schema)
        if self.random() < 0.05:
            return self.anything()
        if "anyOf" in schema:
            return self.value(self.choice(schema["anyOf"]))
        if "enum" in schema:
            return self.choice(schema["enum"])
        if "properties" in schema:
            return {
                name: self.value(field)
                for name, field in schema["properties"].items()
                if name in schema["required"] or self.random() < 0.5
            }
        return self._of_type(schema)

    def anything(self):
        kinds = ["null", "boolean", "number", "string", "array", "object"]
        return self._of_type({"type": self.choices(kinds, [1, 1, 2, 2, 1, 1])[0]})

    def _of_type(self, schema):
        count = schema.get("minItems", 0) + self.choice([0, 0, 1, 2])
        match schema.get("type"):
            case "null":
                return None
            case "boolean":
                return self.random() < 0.5
            case "integer" | "number":
                return self.choice([*NUMBERS, schema.get("minimum", 1), schema.get("maximum", 1)])
            case "string":
                return self.choice(STRINGS)
            case "array":
                return [self.value(schema.get("items", {})) for _ in range(count)]
            case "object":
                values = schema.get("additionalProperties", {})
                return {self.choice(STRINGS): self.value(values) for _ in range(count)}
        return self.anything()

    def json_schema(self, depth=0):
        """One for a client to ask for, which may be nonsense."""
        if depth > 2 or self.random() < 0.1:
            return self.anything()
        inner = self.json_schema(depth + 1)
        keywords = {
            "type": self.choice(["object", "array", "string", "integer", "number", "null"]),
            "properties": {self.choice(STRINGS): inner},
            "required": [self.choice(STRINGS)],
            "items": inner,
            "anyOf": [inner, {"type": "null"}],
            "$ref": self.choice(["#", "#/items", "#/none"]),
            "enum": [self.anything()],
            "pattern": self.choice(STRINGS),
            self.choice(["minimum", "multipleOf", "minItems", "maxLength"]): self.choice(NUMBERS),
        }
        return dict(self.sample(sorted(keywords.items()), self.randint(1, 3)))

    def _resolve(self, schema):
        return self._definitions[schema["$ref"].split("/")[-1]] if "$ref" in schema else schema


def status_of(router, method, path, body=None):
    reply = call(router, path, body, method=method)
    assert reply.status < 500, (path, body, reply.body)
    if reply.status >= 400:
        assert reply.error["message"]
    elif reply.headers["Content-Type"].startswith("text/event-stream"):
        assert not any(isinstance(e, dict) and e.get("error") for e in reply.events), (body, reply)
    return reply.status


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_every_route(speaking_router, method, path):
    fuzzer = Fuzzer(path)
    if method == "POST":
        statuses = Counter()
        for _ in range(60 if "audio" in path else 300):
            body = fuzzer.body(*POSTS[path])
            if path == SPEECH and isinstance(body["input"], str):
                body["input"] = body["input"][:20]  # the replayed speech is too short for more
            statuses[status_of(speaking_router, method, path, body)] += 1
            if path == VOICES:
                call(speaking_router, f"{VOICES}/fuzzed", method="DELETE")
        assert min(statuses[200], statuses[400]) > statuses.total() / 10, statuses
    else:
        for text in map(quote, STRINGS):
            status_of(speaking_router, method, path.replace("{name}", text) + f"?{text}=%ff")
    assert "Traceback" not in speaking_router.log


def test_the_routes_that_take_a_form(cluster):
    router = cluster.router([cluster.replay_worker([[END]], model=whisper_folder())])
    fuzzer, file, statuses = Fuzzer(0), to_wav(tone(0.2)), Counter()
    for _ in range(150):
        form = {}
        for name, value in fuzzer.body([TranscriptionFields], {}).items():
            if isinstance(value, dict):
                form |= {f"{name}[{key}]": str(each) for key, each in value.items()}
            elif isinstance(value, list):
                form[f"{name}[]"] = list(map(str, value))
            else:
                form[name] = str(value).lower()
        reply = upload(router, file, fuzzer.choice(FORMS), **form)
        assert reply.status_code == 200 or 400 <= reply.status_code < 500, (form, reply.text)
        statuses[reply.status_code] += 1
    assert min(statuses[200], statuses[400]) > statuses.total() / 10, statuses
    assert "Traceback" not in router.log


@pytest.mark.slow
def test_schemas_to_enforce(real):
    fuzzer, statuses = Fuzzer(0), Counter()
    for _ in range(40):
        response_format = {"type": "json_schema", "json_schema": {"schema": fuzzer.json_schema()}}
        body = chat_body(model="hermes", response_format=response_format, max_tokens=1)
        statuses[status_of(real.router, "POST", CHAT, body)] += 1
    assert min(statuses[200], statuses[400]) > 4, statuses
