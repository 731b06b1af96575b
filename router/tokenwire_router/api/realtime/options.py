"""A session's settings, which each update and each response may change field by field."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec

from tokenwire_router.api.realtime.input_options import (
    INPUT_DEFAULTS,
    PCM,
    AudioInput,
    WireFormat,
    merge_input,
)
from tokenwire_router.api.structs import ToolName
from tokenwire_router.conversation import Conversation, Thinking, Tool, ToolChoice
from tokenwire_router.core.builder import ConversationBuilder
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import MAX_TOOLS
from tokenwire_router.speech.options import SpeechOptions
from tokenwire_router.typedefs import Json

ANY_MODEL = "gpt-realtime"

DEFAULTS: Json = {
    "type": "realtime",
    "instructions": "",
    "tools": [],
    "tool_choice": "auto",
    "output_modalities": ["audio"],
    "max_output_tokens": "inf",
    "truncation": "auto",
    "audio": {
        "input": INPUT_DEFAULTS,
        "output": {"format": PCM, "voice": "alloy", "speed": 1.0},
    },
}

# Other unknown fields are ignored. To ignore these would give the client the wrong audio.
_RENAMED_SINCE_BETA = {
    "input_audio_format": "audio.input.format",
    "modalities": "output_modalities",
    "output_audio_format": "audio.output.format",
    "voice": "audio.output.voice",
}


class AudioOutput(SpeechOptions, kw_only=True):
    """The `audio.output` settings."""

    format: WireFormat
    model: str | None = None

    def __post_init__(self) -> None:
        self.format.check_rate("audio.output.format.rate", self.sample_rate)


class Audio(msgspec.Struct):
    """The `audio` settings, as far as they have an effect."""

    input: AudioInput
    output: AudioOutput


class FunctionTool(msgspec.Struct):
    """An entry of `tools`. `tool_choice` names one in the same form."""

    type: str | None = None
    name: ToolName | None = None
    description: str | None = None
    parameters: Json | None = None

    def to_tool(self, param: str = "tools") -> Tool:
        if self.type not in (None, "function"):
            raise unsupported(param, f"The type {quoted(self.type)} in {param}")
        if not self.name:
            raise bad_request(f"An entry of {param} does not name its function.", param)
        return Tool(self.name, self.description or "", self.parameters or {})


class Reasoning(msgspec.Struct):
    """The `reasoning` settings."""

    effort: str | None = None


class Options(msgspec.Struct, kw_only=True):
    """A session's settings, checked and typed."""

    type: Literal["realtime", "transcription"]
    model: str
    instructions: str
    tools: Annotated[list[FunctionTool], msgspec.Meta(max_length=MAX_TOOLS)]
    tool_choice: Literal["none", "auto", "required"] | FunctionTool
    parallel_tool_calls: bool = True
    output_modalities: Annotated[list[Literal["text", "audio"]], msgspec.Meta(min_length=1)]
    max_output_tokens: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] | Literal["inf"]
    truncation: Literal["auto", "disabled"] | Json
    reasoning: Reasoning | None = None
    audio: Audio
    include: list[Literal["item.input_audio_transcription.logprobs"]] = []
    seed: int | None = None

    def __post_init__(self) -> None:
        self._tools_and_choice()  # so that a bad tool is refused by the event that brought it

    @property
    def is_spoken(self) -> bool:
        return "audio" in self.output_modalities

    @property
    def reports_transcripts(self) -> bool:
        return self.type == "transcription" or self.audio.input.transcription is not None

    @property
    def answers_turns(self) -> bool:
        """Whether a turn that the detector ends gets a response that the client did not ask for."""
        detection = self.audio.input.turn_detection
        return self.type == "realtime" and detection is not None and detection.create_response

    @property
    def max_tokens(self) -> int | None:
        return None if isinstance(self.max_output_tokens, str) else self.max_output_tokens

    @property
    def may_truncate(self) -> bool:
        """Whether the oldest items may be deleted to make room."""
        return self.truncation != "disabled"

    def conversation(self, builder: ConversationBuilder) -> Conversation:
        """The conversation of the builder's turns, under these settings."""
        tools, choice = self._tools_and_choice()
        effort = self.reasoning.effort if self.reasoning else None
        thinking = Thinking(effort=effort)
        return builder.build(tools=tools, tool_choice=choice, thinking=thinking, is_kept=True)

    def _tools_and_choice(self) -> tuple[list[Tool], ToolChoice]:
        tools = [] if self.tool_choice == "none" else [tool.to_tool() for tool in self.tools]
        if isinstance(self.tool_choice, FunctionTool):
            return tools, ToolChoice("required", self.tool_choice.to_tool("tool_choice").name)
        return tools, ToolChoice(self.tool_choice, None, self.parallel_tool_calls)


def merge(current: Json, update: Json) -> Json:
    """Applies an update to settings. A null changes nothing, but turns an input setting off."""
    for old, new in _RENAMED_SINCE_BETA.items():
        if update.get(old) is not None:
            raise bad_request(f"{old} is the beta API's name. Use {new}.", old)
    if update.get("prompt"):
        raise unsupported("prompt", "A stored prompt")
    given = _object(update.get("audio"), "audio")
    inputs = _object(given.get("input"), "audio.input")
    outputs = _object(given.get("output"), "audio.output")
    merged = current | _pick(update, Options.__struct_fields__)
    audio = {
        "input": merge_input(current["audio"]["input"], inputs, merged["type"]),
        "output": current["audio"]["output"] | _pick(outputs, AudioOutput.__struct_fields__),
    }
    return merged | {"audio": audio}


def _pick(fields: Json, names: Collection[str]) -> Json:
    return {name: fields[name] for name in names if fields.get(name) is not None}


def _object(value: Any, param: str) -> Json:
    if not isinstance(value, dict | None):
        raise bad_request(f"{param} must be an object.", param)
    return value or {}
