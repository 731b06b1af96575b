"""Reads the key file, whose lines are `KEY [TENANT]  # comment`, and names each key's tenant."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

from tokenwire_common.text_files import decode_text
from tokenwire_router.context import DEFAULT_TENANT

_COMMENT = re.compile(r"(^|\s)#.*")  # a key may have a # inside it
_NAME = re.compile(r"[^\W_][\w.@-]{0,59}")  # it also names a folder


def parse_key_file(data: bytes) -> dict[str, str | None]:
    """Gives each key with the name beside it. Its `ValueError` never quotes the file."""
    try:
        text = decode_text(data)
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None
    names: dict[str, str | None] = {}
    for number, line in enumerate(unicodedata.normalize("NFC", text).splitlines(), 1):
        if not (words := _COMMENT.sub("", line).split()):
            continue
        if problem := _find_problem(words):
            raise ValueError(f"line {number} {problem}")
        key, name = words[0], words[1] if words[1:] else None
        if names.setdefault(key, name) != name:
            raise ValueError(f"line {number} gives an earlier key another tenant")
    if not names:
        raise ValueError("it holds no key")
    return names


def assign_tenants(unnamed: Iterable[str], listed: dict[str, str | None]) -> dict[str, str]:
    """Gives the tenant of each key, from those of `--api-key` and those of the file."""
    names = dict.fromkeys(unnamed) | listed
    if not names.keys().isdisjoint(names.values()):
        raise ValueError("a tenant's name is also a key, and names are logged")
    tenants = {
        key: name or (fingerprint(key) if len(names) > 1 else DEFAULT_TENANT)
        for key, name in names.items()
    }
    spellings = {DEFAULT_TENANT: DEFAULT_TENANT}
    for name in tenants.values():
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            # On macOS, they would share a folder of voices.
            raise ValueError(f"the tenants {other} and {name} differ only in case")
    return tenants


def fingerprint(key: str) -> str:
    """The name of the tenant of a key that has no name, and is not the only key."""
    return f"key-{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def _find_problem(words: list[str]) -> str | None:
    key, *rest = words
    if len(rest) > 1:
        return "has more than a key and a tenant (a comment begins with #)"
    if not (key.isascii() and key.isprintable()):
        return "has a key that is not printable ASCII"
    if rest and rest[0].startswith("sk-"):
        return "has a key in the tenant's place (the key comes first, one on each line)"
    if rest and not _NAME.fullmatch(rest[0]):
        return "has a tenant that is not up to 60 letters and digits, with . _ @ - between them"
    return None
