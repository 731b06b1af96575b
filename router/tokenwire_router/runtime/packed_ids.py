"""Token IDs in the form that the wire has them.

To parse, copy and serialize a long prompt's IDs would be a fifth of the cost of one more turn.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tokenwire_protos.v1 import worker_pb2 as pb


class PackedIds(NamedTuple):
    """A prompt, or a piece of one."""

    data: bytes  # a serialized `GenerateRequest` that holds nothing else
    num_tokens: int
    highest: int

    @classmethod
    def of(cls, token_ids: list[int]) -> Self:
        data = pb.GenerateRequest(prompt_ids=token_ids).SerializeToString()
        return cls(data, len(token_ids), max(token_ids, default=0))

    @classmethod
    def join(cls, pieces: Sequence["PackedIds"]) -> Self:
        """Serialized messages that are joined merge, and so do their repeated fields."""
        data, counts, highest = zip(*pieces, strict=True)
        return cls(b"".join(data), sum(counts), max(highest))

    def unpack(self) -> pb.GenerateRequest:
        return pb.GenerateRequest.FromString(self.data)

    def serialize_submit(self, submit: pb.Submit) -> bytes:
        """The `Commands` of `submit` with this prompt. A parser merges its two requests."""
        prompt = _frame_field(pb.Submit.REQUEST_FIELD_NUMBER, self.data)
        return _frame_field(pb.Commands.SUBMITS_FIELD_NUMBER, submit.SerializeToString() + prompt)


def count_prompt(request: pb.GenerateRequest, packed_ids: PackedIds | None) -> int:
    """The length of a prompt that is in `request`, or else packed beside it."""
    return packed_ids.num_tokens if packed_ids else len(request.prompt_ids)


def _frame_field(number: int, message: bytes) -> bytes:
    """Puts protobuf's tag and length before a serialized message. `number` is below 16."""
    head, length = bytearray([number << 3 | 2]), len(message)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + message
