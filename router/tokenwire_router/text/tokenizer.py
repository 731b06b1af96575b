"""A model's tokenizer and chat template, as its worker handed them over."""

import tempfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

# AutoTokenizer would import torch wherever it is installed.
from transformers import PreTrainedTokenizerFast

from tokenwire_protos.transport import TOOL_FORMAT_FILE
from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import check_prompt_length
from tokenwire_router.conversation import Conversation
from tokenwire_router.errors import bad_request
from tokenwire_router.runtime.limits import MAX_PROMPT_CACHE_BYTES
from tokenwire_router.runtime.memory import return_freed_memory
from tokenwire_router.runtime.packed_ids import PackedIds
from tokenwire_router.text.probe.profile import probe_model
from tokenwire_router.text.prompt.cache import PromptCache
from tokenwire_router.text.prompt.chat_template import ChatTemplate, Prompt
from tokenwire_router.text.prompt.control_tokens import Escaper
from tokenwire_router.text.prompt.encoder import Encoder
from tokenwire_router.text.prompt.jinja import TemplateRunner
from tokenwire_router.text.reply.detokenizer import Vocabulary
from tokenwire_router.text.reply.spec import ReplySpec
from tokenwire_router.text.reply.token_reader import TokenTables

_MIN_CACHED_CHARS = 1024
_SLICE_CHARS = 1 << 16
_MOST_TOKENS_FROM_A_CUT = 64
_MAX_SHARED_TABLES = 16


class ModelTokenizer:
    """Turns one model's conversations into token IDs, and says how to read its replies.

    Any thread may use it.
    """

    def __init__(
        self, files: dict[str, bytes], tool_format: str = "auto", image_token_id: int | None = None
    ) -> None:
        """`tool_format` applies unless the worker has named one among its files."""
        self.files = files
        with tempfile.TemporaryDirectory() as folder:
            for name, data in files.items():
                Path(folder, Path(name).name).write_bytes(data)
            loaded = PreTrainedTokenizerFast.from_pretrained(folder)
        self._backend = loaded.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        self.vocabulary = Vocabulary(self._backend)
        self.encode = Encoder(self._backend, self.vocabulary.is_byte_level).encode
        self._prompts = PromptCache(self._backend, self.encode, MAX_PROMPT_CACHE_BYTES)

        added = self._backend.get_added_tokens_decoder()
        self.added_token_ids: dict[str, int] = {token.content: n for n, token in added.items()}
        self._any_added = Escaper(self.added_token_ids)
        self.special_tokens = {n: token.content for n, token in added.items() if token.special}
        self._tables = lru_cache(_MAX_SHARED_TABLES)(self._new_tables)
        own_format = files.get(TOOL_FORMAT_FILE, b"").decode(errors="replace")
        runner = TemplateRunner(loaded)
        placeholder = added[image_token_id].content if image_token_id in added else ""
        self.profile = probe_model(loaded, runner, own_format or tool_format, placeholder)
        self._template = ChatTemplate(runner, self.profile.quirks)
        return_freed_memory()  # parsing a tokenizer leaves tens of megabytes of holes

    def encode_text(self, text: str) -> list[int]:
        """Encodes a client's text as text alone, whatever added tokens it holds."""
        return self.encode(self._any_added.escape(text))

    def encode_prompt(
        self, prompt: str, add_special_tokens: bool = True, salt: str = ""
    ) -> pb.GenerateRequest:
        """Encodes a prompt, control tokens included, into a request that holds nothing else."""
        if add_special_tokens or len(prompt) < _MIN_CACHED_CHARS:
            return pb.GenerateRequest(prompt_ids=self.encode(prompt, add_special_tokens))
        return self.pack_prompt(prompt, salt).unpack()

    def pack_prompt(self, prompt: str, salt: str = "") -> PackedIds:
        """Encodes a long prompt, with no special tokens added, straight for the wire."""
        return self._prompts.encode(prompt, salt)

    def render_chat(self, conversation: Conversation, model_name: str = "", salt: str = "") -> str:
        """The text of a conversation's prompt."""
        return self.write_chat(conversation, model_name, salt).text

    def write_chat(
        self, conversation: Conversation, model_name: str = "", salt: str = ""
    ) -> Prompt:
        """Writes the prompt of a conversation."""
        if not self.profile.has_template:
            message = f"The model {model_name!r} has no chat template. Use /v1/completions."
            raise bad_request(message, "model")
        if reason := self.profile.marks.why_no_chat:
            message = f"The model {model_name!r} cannot chat. {reason} Use /v1/completions."
            raise bad_request(message, "model")
        return self._template.render(conversation, salt)

    def reply_spec(
        self, conversation: Conversation, prompt: str, *, streams_calls: bool = False
    ) -> ReplySpec:
        """How to read the reply to a conversation, which was rendered as `prompt`."""
        start = self._template.find_start_of_turn(conversation, prompt)
        return self.profile.marks.reply_spec(conversation, prompt, start, streams_calls)

    def decode(self, token_ids: list[int]) -> str:
        """The text of `token_ids`, special tokens included."""
        return str(self._backend.decode_batch([token_ids], skip_special_tokens=False)[0])

    def tables(
        self,
        reply: ReplySpec,
        end_token_ids: Iterable[int] = (),
        stops: Iterable[str] = (),
        shows_special: bool = False,
    ) -> TokenTables:
        """The tables of the requests that read tokens in this way. The last few kinds are kept."""
        # A response template's patterns may match any special token.
        shows_all = shows_special or bool(reply.response_template)
        return self._tables(reply.mark_text, shows_all, frozenset(end_token_ids), frozenset(stops))

    def _new_tables(
        self, mark_text: str, shows_all: bool, end_ids: frozenset[int], stops: object
    ) -> TokenTables:
        del stops  # they only keep apart what is learnt under each
        shown = {n: t for n, t in self.special_tokens.items() if shows_all or t in mark_text}
        return TokenTables(self.added_token_ids, mark_text, shown, end_ids)

    def refuse_far_too_long(self, prompt: str, model: pb.Model) -> None:
        """Refuses a huge prompt early: encoding it would take seconds, and 100 times its memory."""
        if len(prompt) <= max(_SLICE_CHARS, 8 * model.context_length):
            return
        num_tokens = 0
        for start in range(0, len(prompt), _SLICE_CHARS):
            num_tokens += len(self.encode(prompt[start : start + _SLICE_CHARS]))
            num_tokens -= _MOST_TOKENS_FROM_A_CUT
            check_prompt_length(num_tokens, model, at_least=True)
