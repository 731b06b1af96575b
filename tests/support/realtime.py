"""A router that converses and speaks, and plain clients of its two live edges."""

import base64
import json
import queue
from contextlib import contextmanager

import grpc
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.sync.client import connect

from tests.support.chat_models import CHAT_MODELS
from tests.support.clients import TIMEOUT_S, call, grpc_address
from tests.support.replies import END_OF_TURN
from tests.support.spark import END_ID
from tests.support.speech import REFERENCE_VOICE, VOICES, replay_speech_worker, utterance
from tokenwire_protos.v1 import speech_pb2 as pb
from tokenwire_protos.v1.speech_pb2_grpc import SpeechStub

REALTIME = "/v1/realtime"
MODEL = CHAT_MODELS["hermes"]

SENTENCES = ["Good morning to you.", " The sun is out today.", " Shall we walk to the old harbour?"]
REPLY = "".join(SENTENCES)
REMARK = "Let me look that up."
CALLS = [("get_weather", {"city": "Tromsø", "days": 2}), ("get_time", {})]
ENDLESS = "This goes on and on. " * 1200

# The session's seed picks the reply.
ANSWERING, CALLING, RAMBLING, SILENT = range(4)
_REPLIES = [
    f"<think>A greeting.</think>{REPLY}",
    REMARK + "".join(MODEL.write_call(*call) for call in CALLS),
    ENDLESS,
    "",
]
# With no seed, each sentence has the first of these. With one, the sentences count on from it.
SENTENCE_TOKENS = (50, 25, 160)
FAILING_SEED = 3

_EVENT = TypeAdapter(RealtimeServerEvent)


def text_worker(cluster, **timing):
    folder = cluster.folder / "hermes"
    if not folder.exists():
        MODEL.write(folder)
    sequences = [[*MODEL.encode(reply), END_OF_TURN] for reply in _REPLIES]
    return cluster.replay_worker(sequences, model=folder, name="hermes", **timing)


def speech_worker(cluster, **timing):
    sequences = [*map(utterance, SENTENCE_TOKENS), *[[END_ID]] * 3]
    return replay_speech_worker(cluster, sequences, **timing)


def add_voices(router, headers=None, names=("alloy", "ash")):
    """The clients' default voices, which the replay engine could not design."""
    for name in names:
        reply = call(router, VOICES, {"name": name, "global_codes": REFERENCE_VOICE}, headers)
        assert reply.status == 200, reply.body
    return router


def realtime_url(router, model="gpt-realtime"):
    return f"{router.address.replace('http', 'ws')}{REALTIME}?model={model}"


def message(text, role="user", **fields):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}], **fields}


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def deltas(events, stem):
    return [event["delta"] for event in of_type(events, f"response.{stem}.delta")]


def audio_in(events):
    return b"".join(map(base64.b64decode, deltas(events, "output_audio")))


class Talk:
    """A Realtime session. Every event must be valid by the types of OpenAI's SDK."""

    def __init__(self, socket):
        self.socket = socket
        self._event_ids = set()
        self.session = self.expect("session.created")["session"]

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def receive(self):
        event = json.loads(self.socket.recv(TIMEOUT_S))
        _EVENT.validate_python(event)
        assert event["event_id"] not in self._event_ids
        self._event_ids.add(event["event_id"])
        return event

    def expect(self, kind):
        event = self.receive()
        assert event["type"] == kind, event
        return event

    def until(self, kind):
        events = [self.receive()]
        while events[-1]["type"] != kind:
            assert events[-1]["type"] != "error", events[-1]
            events.append(self.receive())
        return events

    def update(self, **session):
        self.send("session.update", session=session)
        return self.expect("session.updated")["session"]

    def add(self, item, **fields):
        self.send("conversation.item.create", item=item, **fields)
        return self.until("conversation.item.done")[-1]

    def respond(self, **response):
        self.send("response.create", response=response)
        return self.until("response.done")

    def retrieve(self, item_id):
        self.send("conversation.item.retrieve", item_id=item_id)
        return self.expect("conversation.item.retrieved")["item"]


@contextmanager
def talking(router, model="gpt-realtime", **options):
    with connect(
        realtime_url(router, model), proxy=None, **{"max_queue": None} | options
    ) as socket:
        yield Talk(socket)


@contextmanager
def speech_stub(router):
    with grpc.insecure_channel(grpc_address(router)) as channel:
        yield SpeechStub(channel)


def speak_requests(*parts, **options):
    """A part is text, or None for a flush."""
    return [pb.SpeakRequest(options=options), *map(_speak_request, parts)]


def _speak_request(part):
    return pb.SpeakRequest(flush={}) if part is None else pb.SpeakRequest(text=part)


@contextmanager
def open_speak(stub, timeout=TIMEOUT_S, **options):
    """Gives a way to send parts, and the call. Leaving the block cancels it."""
    requests = queue.SimpleQueue()
    requests.put(pb.SpeakRequest(options=options))
    responses = stub.Speak(iter(requests.get, None), timeout=timeout)
    try:
        yield lambda part: requests.put(_speak_request(part)), responses
    finally:
        responses.cancel()
        requests.put(None)


def joined_audio(responses):
    return b"".join(response.audio for response in responses)
