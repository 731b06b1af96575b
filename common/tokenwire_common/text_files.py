"""Turns bytes into text. This is the only place that decides on an encoding."""

import logging

import chardet

log = logging.getLogger(__name__)

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Western, Cyrillic, Chinese and Japanese Windows. Each further one makes short texts misread more.
_CODE_PAGES = ("cp1252", "cp1251", "gb18030", "cp932")
# Short Western texts that are taken for another script get less. They get as little as cp1252, so
# that has no such floor.
_MIN_CONFIDENCE = 0.08


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decodes `data` as `encoding`, or else as the encoding that chardet detects.

    Raises `UnicodeError` if the bytes do not fit or the guess is too weak, and `LookupError` for an
    unknown `encoding`.
    """
    if not encoding:
        detected = chardet.detect(
            data,
            max_bytes=len(data) + 1,
            include_encodings=_UNICODE + _CODE_PAGES,
            compat_names=False,
        )
        encoding = detected["encoding"] or "utf-8"  # it names none for what looks binary
        if encoding in _CODE_PAGES[1:] and detected["confidence"] < _MIN_CONFIDENCE:
            raise UnicodeError("it is not UTF-8, and its encoding cannot be told")
        if encoding in _CODE_PAGES:
            log.warning("Reading the text as %s. If that is wrong, save it as UTF-8.", encoding)
    return data.decode(encoding)
