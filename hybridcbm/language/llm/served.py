"""A model on any OpenAI-compatible server."""

import base64
import io
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import openai

from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.llm.base import INSTRUCTION, Batches, LanguageModel, PictureFile
from hybridcbm.language.llm.credentials import SERVER_KEY, Credentials

# The client backs off between tries, and waits as long as a Retry-After header asks.
RETRIES, TIMEOUT_SECONDS = 4, 180.0
_TEXT_CHUNKS = ("text", "output_text")


class _OtherServersClient(openai.OpenAI):
    """The usual client adds the organisation, project and headers that are set for OpenAI."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        json = "application/json"
        return {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}


class ServedModel(LanguageModel):
    def __init__(self, name: str, server: str) -> None:
        self._server = _checked(server)
        self._credentials = Credentials.for_server(self._server)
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
            reply = _text_of(completion.choices[0].message.content)
        except openai.APIError as error:
            # Reasoning models refuse a temperature, and some servers a seed, often without saying.
            if settings and getattr(error, "status_code", None) in (400, 422):
                named = [name for name in settings if name in f"{error.param} {error.body}"]
                dropped = min(named or settings, key=lambda name: name != "seed")
                reply = self._ask(content, **{k: v for k, v in settings.items() if k != dropped})
                self._refused.add(dropped)
                return reply
            # Not chained: a server's own message may quote the key.
            raise self._failure(_cause(error, self._credentials)) from None
        except HybridCBMError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            # The client passes on whatever came with status 200.
            cause = "its reply is not a chat completion. Such an address usually ends in /v1"
            raise self._failure(cause) from None
        return self._credentials.hidden_in(reply).encode(errors="replace").decode()

    def _failure(self, cause: str) -> HybridCBMError:
        return HybridCBMError(f"Cannot ask {self.name} at {self._server}: {cause}.")

    @cached_property
    def _client(self) -> openai.OpenAI:
        variable, key = self._credentials.variable, self._credentials.key
        if not re.fullmatch(r"[!-~]*", key):
            raise self._failure(f"{variable} holds a space or a character that no key has")
        kind = openai.OpenAI if self._credentials.are_openai else _OtherServersClient
        return kind(
            base_url=self._server,
            api_key=key or "none",  # The client insists on one, which servers of one's own ignore.
            admin_api_key="",  # Left out, it would be read from the environment.
            max_retries=RETRIES,
            timeout=TIMEOUT_SECONDS,
            # A redirect would hand the pictures and the headers to a server that nobody named.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )


def _message(text: str, picture_url: str | None) -> Any:
    shown = {"type": "image_url", "image_url": {"url": picture_url}}
    return [shown, {"type": "text", "text": text}] if picture_url else text


def _text_of(content: Any) -> str:
    """Some servers send a list of chunks. Those that are not text hold the model's reasoning."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError("the content is neither text nor a list of chunks")
    return "".join(map(_text_of_chunk, content))


def _text_of_chunk(chunk: Any) -> str:
    if isinstance(chunk, str):
        return chunk
    return (chunk.get("text") or "") if chunk.get("type", "text") in _TEXT_CHUNKS else ""


def _checked(server: str) -> str:
    try:
        parts = urlsplit(server)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if "@" in server or "?" in server:
        raise HybridCBMError(
            f"A server's address takes no password or query. Put its key in {SERVER_KEY}."
        )
    if not usable or not server.isprintable():
        raise HybridCBMError(f"The server {server!r} is not an address like http://HOST:PORT/v1.")
    return server.rstrip("/")


def _cause(error: openai.APIError, credentials: Credentials) -> str:
    if isinstance(error, openai.APITimeoutError):
        return f"no reply within {TIMEOUT_SECONDS:g} seconds, in {RETRIES + 1} tries"
    if not isinstance(error, openai.APIStatusError):
        cause = credentials.hidden_in(first_line(error.__cause__ or error))
        return f"the connection failed ({cause})"
    if error.response.is_redirect:
        target = credentials.hidden_in(error.response.headers.get("location", "another address"))
        return f"it redirects to {target[:200]!r}. If you trust that server, give its address"
    if error.status_code == 401 and credentials.key:
        return f"it refused the key in {credentials.variable}"
    if error.status_code == 401:
        return f"it wants a key: set {credentials.variable}"
    said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
    said = " ".join(credentials.hidden_in(str(said or "no message")).split())[:200].rstrip(".")
    what = "is over its rate limit or quota" if error.status_code == 429 else "failed"
    return f"it {what}, with status {error.status_code} ({said})"


def _data_url(path: PictureFile) -> str:
    picture, file = load_picture(path).copy(), io.BytesIO()
    picture.thumbnail((AMPLE_SIDE, AMPLE_SIDE))
    picture.info.clear()  # The photo's comments stay behind.
    picture.save(file, "JPEG", quality=92)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
