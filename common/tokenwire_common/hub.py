"""Finds a checkpoint, given as a folder or as a Hugging Face name."""

from collections.abc import Sequence
from pathlib import Path

from tokenwire_common.commands import StartupError

_LOG_IN = "set HF_TOKEN to a token of that account, or run `hf auth login`"


def fetch_checkpoint(
    source: str, patterns: Sequence[str], ignore: Sequence[str] = (), revision: str | None = None
) -> Path:
    """Gives the local folder of `source`, after downloading the files that match `patterns`.

    A folder from the hub is named after the commit that `revision` resolved to.
    """
    if (folder := Path(source).expanduser()).is_dir():
        return folder.resolve()

    from huggingface_hub import snapshot_download

    try:
        snapshot = snapshot_download(
            source,
            revision=revision or None,
            allow_patterns=list(patterns),
            ignore_patterns=list(ignore),
        )
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise StartupError(_explain(error, source, revision)) from error
    return Path(snapshot)


def _explain(error: Exception, source: str, revision: str | None) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return (
            f"{source!r} is a gated model. Ask for access on its Hugging Face page, and once you "
            f"have it, {_LOG_IN}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{source!r} has no branch, tag or commit {revision!r} on Hugging Face."
    cause = str(error).strip().partition("\n")[0]
    if isinstance(error, errors.RepositoryNotFoundError):
        cause = f"it shows no such model. If it is private to an account, {_LOG_IN}."
    return f"{source!r} is not a folder, and could not be fetched from Hugging Face: {cause}"
