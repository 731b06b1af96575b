"""What an edge may ask of the core. Each protocol parses its own fields into these."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import IO

import msgspec

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_router.audio.formats import AudioFormat
from tokenwire_router.context import DEFAULT_TENANT, mix_salt
from tokenwire_router.conversation import Conversation, TextGrammar, Turn
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.typedefs import Json


@dataclass(slots=True)
class RawPrompts:
    """Texts or token IDs for the model to go on from. Each gets `n` choices."""

    prompts: Sequence[str | list[int]]
    add_special_tokens: bool = True
    is_echoed: bool = False
    # The shape of what follows, as in a `Conversation`.
    schema: Json | None = None
    is_schema_strict: bool = False
    grammar: TextGrammar | None = None


@dataclass(slots=True)
class Details:
    """What a client wants to know of single tokens, beyond the logprobs that OpenAI gives."""

    returns_ids: bool = False  # the prompt's and the reply's
    spells_ids: bool = False  # a logprob names its token as `token_id:N`
    prompt_logprobs: int | None = None  # how many alternatives each of the prompt's tokens gets


@dataclass(slots=True, kw_only=True)
class TextRequest:
    """A request for text: what to go on from, and how to sample, stop and deliver the reply."""

    model: str
    prompt: Conversation | RawPrompts
    num_bytes: int  # roughly, as it was sent: a large request is planned on a thread
    n: int = 1
    sampling: pb.Sampling = field(default_factory=pb.Sampling)  # over what the model recommends
    seed: int | None = None
    max_tokens: int | None = None  # 0 only with `details`, to get nothing but the prompt's
    min_tokens: int = 0
    stop_strings: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    top_logprobs: int | None = None  # None: no log probabilities at all
    details: Details | None = None  # an echo that is scored, or stands alone, needs them too
    shows_special_tokens: bool = False  # in the text, unless they are marks or end it
    format_param: str = "response_format"  # the field that gave the schema or the grammar
    session_key: str = ""  # requests with the same one go to the same worker
    session: bytes = b""  # what `name_session` gave, now or for the response that this follows
    cache_salt: str = ""  # requests share cached prompts only with those of the same salt
    tenant: str = DEFAULT_TENANT  # the core sets it, from the request's context
    reports_progress: bool = False
    includes_reasoning: bool = True  # else the model may reason, but the client gets none of it
    streams_calls: bool = False  # a call's arguments go out as they are written

    @property
    def is_raw(self) -> bool:
        return isinstance(self.prompt, RawPrompts)

    @property
    def mixed_salt(self) -> str:
        """The salt for the router's own caches, which tenants must not share either."""
        return mix_salt(self.tenant, self.cache_salt)

    def name_session(self, conversation: Conversation) -> bytes:
        """Names the session that a chat belongs to, alike on every router and in every turn.

        With no key, all that came before the model first spoke stands for it. That is more than the
        system prompt, which many sessions share.
        """
        if self.session:
            return self.session
        turns = conversation.turns
        opening = takewhile(lambda turn: isinstance(turn, Turn) and turn.role != "assistant", turns)
        key = self.session_key.encode(errors="replace") or list(opening)
        named = msgspec.json.encode([self.mixed_salt, key])
        self.session = hashlib.blake2b(named, digest_size=16).digest()
        return self.session


@dataclass(slots=True)
class SpeechRequest:
    """A request for speech. Its text is passed later, since it may still be being written."""

    model: str | None
    options: SpeechOptions
    audio_format: AudioFormat
    file: IO[bytes] | None = None  # takes the audio in place of the sink, with nobody listening
    is_live: bool = True  # else a sentence is sent only once it is whole, and gets every retry
