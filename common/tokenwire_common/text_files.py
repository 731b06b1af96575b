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
# A guess is refused if one of these fits clearly better, and gives another text.
_RIVALS = (
    *("cp1250", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874"),
    *("cp949", "big5", "euc-jp", "koi8-r", "cp866", "cp850", "iso8859-2", "mac-roman"),
)
_MIN_LEAD = 1.1


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decodes `data` as `encoding`, or else as the encoding that chardet detects.

    Raises `UnicodeError` if the bytes do not fit or the guess is too weak, and `LookupError` for an
    unknown `encoding`.
    """
    if not encoding:
        encoding, confidence = _detect(data, _UNICODE + _CODE_PAGES)
        if encoding in _CODE_PAGES:
            is_weak = encoding != "cp1252" and confidence < _MIN_CONFIDENCE
            rival, rivals_confidence = _detect(data, _RIVALS)
            is_beaten = rivals_confidence > confidence * _MIN_LEAD
            if is_weak or (is_beaten and data.decode(rival, "replace") != data.decode(encoding)):
                raise UnicodeError("it is not UTF-8, and its encoding cannot be told")
            log.warning("Reading the text as %s. If that is wrong, save it as UTF-8.", encoding)
    return data.decode(encoding)


def _detect(data: bytes, encodings: tuple[str, ...]) -> tuple[str, float]:
    detected = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=encodings, compat_names=False
    )
    return detected["encoding"] or "utf-8", detected["confidence"]  # none for what looks binary
