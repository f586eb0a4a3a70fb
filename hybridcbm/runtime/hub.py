"""The Hugging Face Hub: downloads, commits and cards, with its refusals put plainly."""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub as client
from huggingface_hub import errors
from yaml import YAMLError

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.limits import require_at_most
from hybridcbm.runtime.guard import digest_of

log = logging.getLogger(__name__)
Files = Mapping[str, Path | bytes]
CARD = "README.md"
_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that is allowed to do this."
_OUR_DIGESTS = re.compile(r"<!-- HybridCBM wrote the passages ([0-9a-f ]*) -->")


def is_repo(name: str) -> bool:
    """Whether the name has the form `owner/name`."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def download(repo: str, revision: str | None, patterns: list[str], most_bytes: int | None) -> Path:
    """A folder, named after its commit, with these files. Offline, the cache serves."""
    options: dict[str, Any] = {"revision": revision, "allow_patterns": patterns}
    with _plain_errors(f"download {repo}", revision):
        if most_bytes:
            options["token"] = False
            files = client.snapshot_download(repo, dry_run=True, **options)
            require_at_most(sum(file.file_size for file in files), most_bytes, "bytes", repo)
        return Path(client.snapshot_download(repo, **options))


def is_public(name: str) -> bool:
    """Whether someone with no token can download this model repository."""
    with _plain_errors(f"download {name}"):
        try:
            client.auth_check(name.partition("@")[0], token=False)
        except errors.RepositoryNotFoundError:
            return False
    return True


@dataclass(frozen=True)
class Repository:
    """A repository that exists, and that the token may write to. `kind` is `model` or `space`."""

    name: str
    kind: str
    url: str
    is_private: bool

    @classmethod
    def opened(cls, name: str, private: bool = False, kind: str = "model") -> Self:
        """The repository, created if need be: nothing less shows that the token is allowed to."""
        if not is_repo(name):
            raise HybridCBMError(f"A repository is named owner/name, and {name!r} is not.")
        if not client.get_token():
            raise HybridCBMError(f"Pushing to {name} needs a token that may write.", _LOG_IN)
        with _plain_errors(f"push to {name}"):
            sdk = "gradio" if kind == "space" else None
            url = client.create_repo(
                name, private=private or None, repo_type=kind, exist_ok=True, space_sdk=sdk
            )
            client.auth_check(name, repo_type=kind, write=True)
            is_private = bool(client.repo_info(name, repo_type=kind).private)
        if private and not is_private:
            raise HybridCBMError(
                f"{name} exists and is public, so nothing private is pushed there. "
                "Make it private in its settings, or choose another name."
            )
        return cls(name, kind, str(url), is_private)

    def files(self, revision: str | None = None) -> list[str]:
        return self._ask(client.list_repo_files, revision=revision)

    def files_in_history(self) -> set[str]:
        """The names of the files in any of its commits."""
        commits = self._ask(client.list_repo_commits)
        return {name for commit in commits for name in self.files(commit.commit_id)}

    def read(self, name: str) -> bytes:
        return Path(
            self._ask(client.hf_hub_download, filename=name, force_download=True)
        ).read_bytes()

    def commit(self, files: Files, card: str, stale: Collection[str], message: str) -> str:
        """The address, after one commit of the files and the card that also deletes the `stale`."""
        earlier = self.read(CARD) if CARD in self.files() else b""
        card = _merge_cards(card, earlier.decode(errors="replace"))
        added = {**files, CARD: card.encode(errors="replace")}
        operations: list[Any] = [client.CommitOperationDelete(name) for name in stale]
        operations += [client.CommitOperationAdd(*pair) for pair in added.items()]
        self._ask(client.create_commit, operations=operations, commit_message=message)
        return self.url

    def push(self, folder: Path, card: str, replaces: Callable[[str], bool], message: str) -> str:
        """The address, after a commit of all that the folder holds."""
        files = {path.name: path for path in sorted(folder.iterdir())}
        return self.commit(files, card, set(filter(replaces, self.files())) - files.keys(), message)

    def set_variable(self, key: str, value: str) -> None:
        with _plain_errors(f"push to {self.name}"):
            client.add_space_variable(self.name, key, value)

    def _ask(self, request: Callable, **options: Any) -> Any:
        with _plain_errors(f"push to {self.name}"):
            return request(self.name, repo_type=self.kind, **options)


@contextmanager
def _plain_errors(action: str, revision: str | None = None) -> Iterator[None]:
    try:
        yield
    except HybridCBMError:
        raise
    except Exception as error:  # The client's errors, and its transport's, share no narrower type.
        cause, advice = _cause_and_advice(error, revision)
        raise HybridCBMError(f"Cannot {action}: {cause}.", advice) from error


def _cause_and_advice(error: BaseException, revision: str | None) -> tuple[str, str]:
    # When the cache cannot stand in, the client reports that, and not what the Hub said.
    while isinstance(error, errors.LocalEntryNotFoundError | errors.DryRunError):
        if error.__cause__ is None:
            break
        error = error.__cause__
    is_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    if is_transport or isinstance(error, ConnectionError | errors.LocalEntryNotFoundError):
        return "the Hub cannot be reached", "Check the network, and unset HF_HUB_OFFLINE."
    if not isinstance(error, errors.HfHubHTTPError):
        return " ".join(str(error).split()).rstrip("."), ""
    status = error.response.status_code
    said = (error.server_message or f"HTTP {status}").strip().rstrip(".")
    if status == 402 and "Space" in said:
        advice = "`hybridcbm app` serves the same app on your own machine."
        return f"{said}. A Gradio Space needs a plan that this account may lack", advice
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no branch, tag or commit {revision or 'main'}", ""
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return f"you have no permission ({said}). Check the owner, or ask for access", _LOG_IN
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        # The Hub does not tell a stranger whether a private repository exists.
        return "it is no folder, and was not found on the Hub. It may be private", _LOG_IN
    return ("the Hub does not accept your token", _LOG_IN) if status == 401 else (said, "")


def card(metadata: client.CardData, *blocks: str) -> str:
    """The text of a card: its header, and then these passages of Markdown."""
    return "\n\n".join([f"---\n{metadata.to_yaml()}\n---", *blocks]) + "\n"


def plain(text: str) -> str:
    """The text with character references, which no Markdown takes for markup, links or maths."""
    return re.sub(r"[^\w ,'-]|_", lambda sign: f"&#{ord(sign[0])};", " ".join(text.split()))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _merge_cards(new: str, earlier: str) -> str:
    """The new card, with all that a person wrote in the earlier one.

    A card ends with the digests of the fields and passages that we wrote, to be known by.
    """
    fields, passages = _parse_card(new)
    old_fields, old_passages = _parse_card(_OUR_DIGESTS.sub("", earlier))
    digests = " ".join(map(_digest, [*fields.items(), *passages]))
    ours = " ".join([digests, *_OUR_DIGESTS.findall(earlier)]).split()
    fields.update(field for field in old_fields.items() if _digest(field) not in ours)
    passages += [passage for passage in old_passages if _digest(passage) not in ours]
    note = f"<!-- HybridCBM wrote the passages {digests} -->"
    return card(client.CardData(**fields), *passages, note)


def _parse_card(text: str) -> tuple[dict[str, Any], list[str]]:
    try:
        parsed = client.RepoCard(text.replace("\r\n", "\n"), ignore_metadata_errors=True)
    except (ValueError, YAMLError) as error:
        raise HybridCBMError(
            f"Nothing was pushed, since the card has a faulty header: {first_line(error)}."
        ) from error
    passages = parsed.text.split("\n\n")
    return parsed.data.to_dict(), [passage.strip("\n") for passage in passages if passage.strip()]


def _digest(part: object) -> str:
    return digest_of(json.dumps(part, sort_keys=True, default=str).encode())[:8]
