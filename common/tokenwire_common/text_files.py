"""Reads text as people save it."""

import codecs


def decode_text(data: bytes) -> str:
    """UTF-8, or what Windows editors and shells write: a byte-order mark, then UTF-8 or UTF-16."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig")
