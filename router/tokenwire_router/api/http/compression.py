"""Decompresses request bodies. aiohttp's own decompression never answers one that is cut short."""

import gzip
import io
import zlib

from tokenwire_router.errors import bad_request, quoted


def _gunzip(data: bytes, max_bytes: int) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        return file.read(max_bytes)


def _inflate(data: bytes, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, max_bytes)
    if not inflater.eof and len(inflated) < max_bytes:
        raise EOFError("it is cut short")
    return inflated


_DECOMPRESSORS = {"gzip": _gunzip, "x-gzip": _gunzip, "deflate": _inflate}


def find_encoding(header: str) -> str | None:
    """Gives the compression that a Content-Encoding header names, and refuses an unknown one."""
    name = header.strip().lower()
    if name in ("identity", "utf-8"):  # Java clients often put their charset here
        return None
    if name not in _DECOMPRESSORS:
        message = f"The Content-Encoding {quoted(header)} is not supported."
        raise bad_request(f"{message} Send gzip, deflate, or a body that is not compressed.")
    return name


def decompress(data: bytes, encoding: str, max_bytes: int) -> bytes:
    """Decompresses `data`, and stops after `max_bytes` of output."""
    try:
        return _DECOMPRESSORS[encoding](data, max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise bad_request(f"The request body is not valid {encoding}: {error}.") from None
