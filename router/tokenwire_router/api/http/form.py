"""Reads a request body that is `multipart/form-data`."""

import codecs
from dataclasses import dataclass

import multipart
from aiohttp import hdrs, web

from tokenwire_common.text_files import decode_text
from tokenwire_router.api.http.body import read_body
from tokenwire_router.api.http.keys import CONTEXT
from tokenwire_router.errors import bad_request, quoted, unsupported
from tokenwire_router.runtime.limits import (
    MAX_FORM_BYTES,
    MAX_FORM_HEADER_BYTES,
    MAX_FORM_HEADERS,
    MAX_FORM_PARTS,
)
from tokenwire_router.runtime.offload import offload

_SLOW_CODECS = ("idna", "punycode")  # Python's own, which take quadratic time


@dataclass(slots=True)
class FormPart:
    """One field or file of a form."""

    name: str
    charset: str
    data: bytes = b""

    @property
    def text(self) -> str:
        try:
            if codecs.lookup(self.charset).name in _SLOW_CODECS:
                raise LookupError
            return decode_text(self.data, self.charset)
        except (ValueError, LookupError):
            message = f"The form field {quoted(self.name)} is not {quoted(self.charset)} text."
            raise bad_request(message, self.name) from None


Form = dict[str, list[FormPart]]


async def read_form(request: web.Request, max_bytes: int = MAX_FORM_BYTES) -> Form:
    """Reads the form within the byte budget. The parts that share a name keep their order."""
    body = await read_body(request, max_bytes)
    content_type = request.headers[hdrs.CONTENT_TYPE]
    return await offload(len(body), lambda: parse_form(content_type, body), request[CONTEXT].tenant)


def parse_form(content_type: str, body: bytes) -> Form:
    form: Form = {}
    try:
        with multipart.PushMultipartParser(
            multipart.parse_options_header(content_type)[1].get("boundary", ""),
            max_segment_count=MAX_FORM_PARTS,
            max_header_count=MAX_FORM_HEADERS,
            max_header_size=MAX_FORM_HEADER_BYTES,
            header_charset="latin-1",  # takes a file name in any encoding
        ) as parser:
            for event in parser.parse(body):
                if isinstance(event, multipart.MultipartSegment):
                    part = _start_part(event)
                    form.setdefault(part.name, []).append(part)
                elif event:
                    part.data += event
    except multipart.ParserLimitReached:
        raise bad_request(
            f"The multipart form exceeds the limit of {MAX_FORM_PARTS} parts, each with "
            f"{MAX_FORM_HEADERS} headers of {MAX_FORM_HEADER_BYTES >> 10} KiB."
        ) from None
    except ValueError as error:
        raise bad_request(f"The multipart form cannot be read: {error}.") from None
    return form


def _start_part(segment: multipart.MultipartSegment) -> FormPart:
    if not segment.name:
        raise bad_request("A part of the multipart form has no name.")
    encoding = segment.header("Content-Transfer-Encoding", "binary").strip().lower()
    if encoding not in ("binary", "8bit", "7bit"):  # RFC 7578 deprecates the others
        raise unsupported(segment.name, f"The Content-Transfer-Encoding {quoted(encoding)}")
    return FormPart(segment.name, segment.charset or "utf-8")
