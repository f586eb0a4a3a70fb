"""A model on any OpenAI-compatible server."""

import base64
import io
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import openai

from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.llm.base import INSTRUCTION, Batches, LanguageModel, PictureFile

# The client backs off between tries, and waits as long as a Retry-After header asks.
RETRIES, TIMEOUT_SECONDS = 4, 180.0
_KEY = "OPENAI_API_KEY"
_LONGEST_SIDE = 768


class ServedModel(LanguageModel):
    def __init__(self, name: str, server: str) -> None:
        self._server = _checked(server)
        self._refused: set[str] = set()
        super().__init__(name, [self._server, name])

    def _write(self, prompts: Sequence[str], seed: int, picture: PictureFile | None) -> Batches:
        shown = _data_url(picture) if picture else None
        for prompt in prompts:
            yield {prompt: self._ask(_message(prompt, shown), temperature=0.9, seed=seed)}

    def _answer(self, questions: Sequence[str], picture: PictureFile | None) -> Batches:
        shown = _data_url(picture) if picture else None
        for question in questions:
            yield {question: self._ask(_message(INSTRUCTION + question, shown), temperature=0)}

    def _ask(self, content: Any, **settings: Any) -> str:
        settings = {name: value for name, value in settings.items() if name not in self._refused}
        try:
            completion = self._client.chat.completions.create(
                model=self.name, messages=[{"role": "user", "content": content}], **settings
            )
            reply = completion.choices[0].message.content or ""
        except openai.APIError as error:
            # Reasoning models refuse a temperature, and some servers a seed, often without saying.
            if settings and getattr(error, "status_code", None) in (400, 422):
                named = [name for name in settings if name in f"{error.param} {error.body}"]
                dropped = min(named or settings, key=lambda name: name != "seed")
                reply = self._ask(content, **{k: v for k, v in settings.items() if k != dropped})
                self._refused.add(dropped)
                return reply
            # Not chained: a server's own message may quote the key.
            raise self._failure(_cause(error)) from None
        except HybridCBMError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            # The client passes on whatever came with status 200.
            cause = "its reply is not a chat completion. Such an address usually ends in /v1"
            raise self._failure(cause) from None
        return _without_key(reply).encode(errors="replace").decode()

    def _failure(self, cause: str) -> HybridCBMError:
        return HybridCBMError(f"Cannot ask {self.name} at {self._server}: {cause}.")

    @cached_property
    def _client(self) -> openai.OpenAI:
        if not re.fullmatch(r"[!-~]*", _key()):
            raise self._failure(f"{_KEY} holds a space or a character that no key has")
        # The client insists on a key, which servers of one's own ignore.
        return openai.OpenAI(
            base_url=self._server,
            api_key=_key() or "none",
            max_retries=RETRIES,
            timeout=TIMEOUT_SECONDS,
        )


def _message(text: str, picture_url: str | None) -> Any:
    shown = {"type": "image_url", "image_url": {"url": picture_url}}
    return [shown, {"type": "text", "text": text}] if picture_url else text


def _checked(server: str) -> str:
    try:
        parts = urlsplit(server)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if "@" in server or "?" in server:
        raise HybridCBMError(f"A server's address takes no password or query. Set {_KEY} instead.")
    if not usable or not server.isprintable():
        raise HybridCBMError(f"The server {server!r} is not an address like http://HOST:PORT/v1.")
    return server.rstrip("/")


def _key() -> str:
    return os.environ.get(_KEY, "").strip()


def _without_key(text: str) -> str:
    # A short key is a placeholder such as "none", which ordinary text may contain.
    return text.replace(_key(), "[key]") if len(_key()) >= 8 else text


def _cause(error: openai.APIError) -> str:
    if isinstance(error, openai.APITimeoutError):
        return f"no reply within {TIMEOUT_SECONDS:g} seconds, in {RETRIES + 1} tries"
    if not isinstance(error, openai.APIStatusError):
        return f"the connection failed ({_without_key(first_line(error.__cause__ or error))})"
    if error.status_code == 401:
        return f"it refused the key in {_KEY}" if _key() else f"it wants a key: set {_KEY}"
    said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
    said = " ".join(_without_key(str(said or "no message")).split())[:200].rstrip(".")
    what = "is over its rate limit or quota" if error.status_code == 429 else "failed"
    return f"it {what}, with status {error.status_code} ({said})"


def _data_url(path: PictureFile) -> str:
    picture, file = load_picture(path).copy(), io.BytesIO()
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(file, "JPEG", quality=92)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
