"""How the client commands write a file, and show how far they are."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Opens a temporary file, which replaces `path` only if the block succeeds."""
    temporary = path.with_name(f".tokenwire-{secrets.token_hex(4)}.part")
    try:
        with temporary.open("xb") as file:
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def progress_bar(description: str, **options: Any) -> Iterator["tqdm[NoReturn]"]:
    """A bar whose clock runs also while nothing arrives. It shows only on a terminal."""
    from tqdm import tqdm

    def keep_clock_running() -> None:
        while not is_done.wait(1):
            progress.refresh()

    is_done = threading.Event()
    with tqdm(desc=description, disable=None, **options) as progress:
        threading.Thread(target=keep_clock_running, daemon=True).start()
        try:
            yield progress
        finally:
            is_done.set()
