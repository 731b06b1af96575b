"""Finds the roles in whose messages a template shows an image, and loses nothing by it."""

from dataclasses import replace

from tokenwire_router.conversation import KnownImage, Part
from tokenwire_router.text.probe.places import sample
from tokenwire_router.text.probe.samples import TOOLS, Render
from tokenwire_router.text.prompt import reshape
from tokenwire_router.text.prompt.images import with_image_parts
from tokenwire_router.text.prompt.messages import Messages, join_parts
from tokenwire_router.text.prompt.quirks import TemplateQuirks
from tokenwire_router.typedefs import Json

_IMAGE = KnownImage(b"probe")
_CONTENTS: list[list[Part]] = [
    [_IMAGE],
    [_IMAGE, "probe-I1"],
    ["probe-I1", _IMAGE],
    ["probe-I1", _IMAGE, "probe-I2", _IMAGE, "probe-I3"],
]
# For each role, the conversations whose marked message is tried. An assistant's is no candidate,
# since no model writes an image.
_SAMPLES = {
    "user": "U sU Uau",
    "system": "Su Suau sSu uaSu",
    "developer": "Du sDu uaDu",
    "tool": "ucR ucRau upRr",
}


def with_image_quirks(quirks: TemplateQuirks, render: Render, placeholder: str) -> TemplateQuirks:
    """Learns where the template writes `placeholder` for an image. It may do so nowhere."""

    def write(messages: Messages, tools: list[Json]) -> str:
        if not quirks.knows_developer:
            messages = reshape.developer_as_system(messages)
        variants = (quirks.with_tools if tools else quirks.without_tools).variants(messages)
        prompts = (render(with_image_parts(quirks.adapt(v))[0], tools, {}) for v in variants)
        return next(filter(None, prompts), "")

    def shows(shape: str, parts: list[Part], tools: list[Json]) -> bool:
        prompt = write(_with_content(shape, join_parts(parts)), tools)
        plain = write(_with_content(shape, "probe-I1"), tools)
        return (
            prompt.count(placeholder) == parts.count(_IMAGE)
            and all(part in prompt for part in parts if isinstance(part, str))
            and prompt.count("probe-x") == plain.count("probe-x")
            and prompt.count("type") == plain.count("type")  # else it has printed the list
        )

    def shows_in(role: str) -> bool:
        return all(
            shows(shape, parts, tools)
            for tools in ([[], TOOLS] if quirks.takes_tools else [[]])
            for shape in _SAMPLES[role].split()
            for parts in _CONTENTS
        )

    return replace(
        quirks,
        image_placeholder=placeholder,
        image_roles=tuple(filter(shows_in, _SAMPLES)) if shows_in("user") else (),
        control_tokens=(*quirks.control_tokens, placeholder),
        reply_control_tokens=(*quirks.reply_control_tokens, placeholder),
    )


def _with_content(shape: str, content: str) -> Messages:
    return [
        m | {"content": content} if m["content"].startswith("probe-X") else m for m in sample(shape)
    ]
