"""What the worker asks of an engine."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tokenwire_protos.v1 import worker_pb2 as pb
from tokenwire_protos.validation import RequestError
from tokenwire_worker.images.errors import MissingImages

if TYPE_CHECKING:  # it needs Pillow, which only the engines' extras bring
    from tokenwire_worker.images.store import ImageStore, StoredImage

log = logging.getLogger(__name__)

GIB = 1 << 30


@dataclass(frozen=True)
class EngineSettings:
    """The flags that say which engine runs the model, and how."""

    engine: str
    replay: Path | None = None
    device: str | None = None
    dtype: str = "auto"
    gpu_memory_utilization: float = 0.9
    cache_gib: float | None = None
    trust_remote_code: bool = False
    vllm_arguments: Sequence[str] = ()


class TokenCount(NamedTuple):
    """An image's layout, for an engine that needs to know only how many tokens it takes."""

    num_tokens: int


@dataclass(slots=True)
class Output:
    """What one step did for the request that was submitted under `key`."""

    key: int
    token_ids: Sequence[int] = ()
    finish_reason: pb.FinishReason.ValueType = pb.FINISH_REASON_UNSPECIFIED
    logprobs: Sequence[pb.TokenLogprobs] = ()
    prefill: pb.Prefill | None = None
    error: pb.Error | None = None
    prompt_logprobs: pb.PromptLogprobs | None = None  # whole, with the first token

    @classmethod
    def failure(cls, key: int, code: pb.ErrorCode.ValueType, message: str) -> "Output":
        error = pb.Error(code=code, message=message)
        return cls(key, finish_reason=pb.FINISH_REASON_ERROR, error=error)

    @classmethod
    def from_exception(cls, key: int, error: Exception) -> "Output":
        """Turns an exception into the failure of one request. An unexpected one is logged."""
        if isinstance(error, RequestError):
            missing = error.indexes if isinstance(error, MissingImages) else ()
            cause = pb.Error(code=error.code, message=str(error), missing_images=missing)
            return cls(key, finish_reason=pb.FINISH_REASON_ERROR, error=cause)
        log.error("The engine failed on a request", exc_info=error)
        return cls.failure(key, pb.ERROR_CODE_INTERNAL, first_line(error))


ReportStep = Callable[[Sequence[Output], pb.Load], None]


class Engine(Protocol):
    """Runs a model for many requests at once, one step at a time.

    Every method is called on the event loop, and none may block it.
    """

    @property
    def model(self) -> pb.Model:
        """The checkpoint's description, with this engine's name, capacity and features."""

    async def start(self) -> None:
        """Runs the trials that its features depend on, before the worker listens."""

    def submit(self, key: int, request: pb.GenerateRequest) -> None:
        """Takes a request that has passed `check_request`.

        Its `max_tokens` is set, fits the context, and exceeds the number of `resumed_ids`.
        """

    def cancel(self, key: int) -> None:
        """Drops a request in any phase. It may have finished already."""

    async def run(self, report: ReportStep) -> None:
        """Steps until cancelled, and raises if the engine dies.

        Calls `report` on the event loop after every step, even one with no output, since that is
        how a long prefill is told from a hang; and when a cancel leaves it idle, for the load.
        """


class SeeingEngine(Engine, Protocol):
    """What the worker also asks of an engine that declares FEATURE_IMAGES."""

    @property
    def images(self) -> "ImageStore[Any]":
        """The store in which its requests' images are decoded and measured."""

    def submit(
        self, key: int, request: pb.GenerateRequest, images: "Sequence[StoredImage[Any]]" = ()
    ) -> None:
        """Takes a request with one of `images` for each placeholder, and reports its length."""


def count_prompt_tokens(request: pb.GenerateRequest, images: "Sequence[StoredImage[Any]]") -> int:
    """The length of a prompt once each image's tokens have replaced its placeholder."""
    return len(request.prompt_ids) + sum(image.layout.num_tokens - 1 for image in images)


def first_line(error: BaseException | str) -> str:
    """Shortens a library's error, which may run to paragraphs, to one line."""
    return str(error).strip().partition("\n")[0][:500] or type(error).__name__
