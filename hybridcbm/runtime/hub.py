"""Downloads from the Hugging Face Hub and commits to it, with its refusals put plainly."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import huggingface_hub as client
from huggingface_hub import errors

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import require_at_most
from hybridcbm.runtime import cards

log = logging.getLogger(__name__)
Files = Mapping[str, Path | bytes]
CARD = "README.md"
_LOG_IN = "Run `hf auth login`, or set HF_TOKEN"


def is_repo(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def is_revision(name: str) -> bool:
    # The client makes a path in its cache of this.
    return bool(re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", name))


def download(repo: str, revision: str | None, patterns: list[str], most_bytes: int | None) -> Path:
    """The folder, named after its commit. If the Hub cannot be reached, the cache serves."""
    options: dict[str, Any] = {"revision": revision, "allow_patterns": patterns}
    with _explained(lambda error: _why_no_download(error, repo, revision)):
        if most_bytes:
            options["token"] = False
            files = client.snapshot_download(repo, dry_run=True, **options)
            require_at_most(sum(file.file_size for file in files), most_bytes, "bytes", repo)
        return Path(client.snapshot_download(repo, **options))


def is_public(name: str) -> bool:
    """Whether someone with no token can download this model repository."""
    repo = name.partition("@")[0]
    with _explained(lambda error: _why_no_download(error, repo, None)):
        try:
            client.auth_check(repo, token=False)
        except errors.RepositoryNotFoundError:
            return False
    return True


@dataclass(frozen=True)
class Repository:
    """One that exists, and that the token may write to. `kind` is `model` or `space`."""

    name: str
    kind: str
    url: str
    is_private: bool

    @classmethod
    def opened(cls, name: str, private: bool = False, kind: str = "model") -> Self:
        """It is created if need be: nothing short of that shows that a token is allowed to."""
        if not is_repo(name):
            raise HybridCBMError(f"A repository is named owner/name, and {name!r} is not.")
        if not client.get_token():
            raise HybridCBMError(f"Pushing to {name} needs a token that may write. {_LOG_IN}.")
        with _explained(lambda error: _why_no_push(error, name, kind)):
            url = client.create_repo(
                name,
                private=private or None,
                repo_type=kind,
                exist_ok=True,
                space_sdk="gradio" if kind == "space" else None,
            )
            client.auth_check(name, repo_type=kind, write=True)
            is_private = bool(client.repo_info(name, repo_type=kind).private)
            if private and not is_private:
                raise HybridCBMError(
                    f"{name} exists and is public, so nothing private is pushed there. "
                    "Make it private in its settings, or choose another name."
                )
        return cls(name, kind, str(url), is_private)

    def files(self) -> list[str]:
        with _explained(lambda error: _why_no_push(error, self.name, self.kind)):
            return client.list_repo_files(self.name, repo_type=self.kind)

    def files_in_history(self) -> set[str]:
        """Of every commit."""
        with _explained(_said):
            commits = client.list_repo_commits(self.name, repo_type=self.kind)
            listed = partial(client.list_repo_files, self.name, repo_type=self.kind)
            return {name for commit in commits for name in listed(revision=commit.commit_id)}

    def read(self, name: str) -> bytes | None:
        """None if the repository has no such file."""
        with _explained(lambda error: _why_no_push(error, self.name, self.kind)):
            try:
                path = client.hf_hub_download(
                    self.name, name, repo_type=self.kind, force_download=True
                )
            except errors.RemoteEntryNotFoundError:
                return None
            return Path(path).read_bytes()

    def commit(self, files: Files, card: str, stale: Collection[str], message: str) -> str:
        """One commit, with the card, that also deletes the `stale` files. Returns the address."""
        earlier = self.read(CARD) if CARD in self.files() else None
        try:
            card, kept = cards.merged(card, (earlier or b"").decode(errors="replace"))
        except HybridCBMError as error:
            raise HybridCBMError(f"Nothing was pushed to {self.name}, since {error}.") from error
        operations: list[Any] = [client.CommitOperationDelete(name) for name in stale]
        added = {**files, CARD: card.encode(errors="replace")}
        operations += [client.CommitOperationAdd(*pair) for pair in added.items()]
        with _explained(lambda error: _why_no_push(error, self.name, self.kind)):
            client.create_commit(self.name, operations, commit_message=message, repo_type=self.kind)
        if kept:
            log.info("The card keeps %d fields and passages that this push did not write.", kept)
        return self.url

    def push(self, folder: Path, card: str, replaces: Callable[[str], bool], message: str) -> str:
        """Commit a folder that holds nothing but what is to go. Returns the address."""
        files = {path.name: path for path in sorted(folder.iterdir())}
        stale = [name for name in self.files() if replaces(name) and name not in files]
        return self.commit(files, card, stale, message)

    def set_variable(self, key: str, value: str) -> None:
        with _explained(lambda error: _why_no_push(error, self.name, self.kind)):
            client.add_space_variable(self.name, key, value)


@contextmanager
def _explained(why: Callable[[BaseException], str]) -> Iterator[None]:
    try:
        yield
    except HybridCBMError:
        raise
    except Exception as error:  # The client's errors, and its transport's, share no narrower type.
        cause: BaseException = error
        # When the cache cannot stand in, the client reports that, and not what the Hub said.
        while isinstance(cause, errors.LocalEntryNotFoundError | errors.DryRunError):
            if cause.__cause__ is None:
                break
            cause = cause.__cause__
        raise HybridCBMError(why(cause)) from error


def _status(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None


def _is_offline(error: BaseException) -> bool:
    is_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    return is_transport or isinstance(error, ConnectionError | errors.LocalEntryNotFoundError)


def _said(error: BaseException) -> str:
    if isinstance(error, errors.HfHubHTTPError):
        return (error.server_message or "").strip().rstrip(".") or f"HTTP {_status(error)}"
    return " ".join(str(error).split()) if isinstance(error, ValueError) else first_line(error)


def _why_no_download(error: BaseException, repo: str, revision: str | None) -> str:
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo} has no branch, tag or commit {revision or 'main'}."
    if isinstance(error, errors.GatedRepoError) or _status(error) == 403:
        return (
            f"You have no permission to read {repo}. Ask for access on its page. "
            f"{_LOG_IN}, with a token that may read it."
        )
    if isinstance(error, errors.RepositoryNotFoundError) or _status(error) == 404:
        # The Hub does not tell a stranger whether a private repository exists.
        return (
            f"There is no folder {repo}, and it was not found on the Hub. "
            f"Check the name. Is it private? {_LOG_IN}."
        )
    if _status(error) == 401:
        return f"The Hub does not accept your token, so {repo} was not downloaded. {_LOG_IN}."
    if _is_offline(error):
        name = f"{repo}@{revision}" if revision else repo
        return (
            f"The Hub cannot be reached, and {name} is neither a folder nor in the cache. "
            "Open it once while online, with HF_HUB_OFFLINE unset."
        )
    return f"Cannot download {repo}: {_said(error)}."


def _why_no_push(error: BaseException, repo: str, kind: str) -> str:
    status = _status(error)
    if status == 401:
        return f"The Hub does not accept your token for {repo}. {_LOG_IN}."
    is_about_money = re.search(r"\b(PRO|plan|subscri\w*|hardware|quota)\b", _said(error), re.I)
    if kind == "space" and (status == 402 or (status in (400, 403) and is_about_money)):
        return (
            f"The Hub refused the Space {repo}: {_said(error)}. A Gradio Space needs a plan and "
            "hardware that this account may lack. Change its plan, or name an organisation that "
            "has one. `hybridcbm app` serves the same app on your own machine."
        )
    if status in (403, 404):
        return (
            f"Your token has no permission to write to {repo} ({_said(error)}). "
            f"Check the owner's name. {_LOG_IN}, with a token that may write."
        )
    if _is_offline(error):
        return f"The Hub cannot be reached to push {repo}. Check the network and HF_HUB_OFFLINE."
    return f"Cannot push to {repo}: {_said(error)}."
