"""A model on any OpenAI-compatible server."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import openai

from hybridcbm.encoders.pictures import AMPLE_SIDE, Picture, data_url, load_picture
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.language.llm.base import INSTRUCTION, Batches, LanguageModel

# The client backs off between tries, and waits as long as a Retry-After header asks.
RETRIES, TIMEOUT_SECONDS = 4, 180.0
OPENAI_KEY, SERVER_KEY = "OPENAI_API_KEY", "HYBRIDCBM_SERVER_KEY"


def key_variable(server: str) -> str:
    """The environment variable that holds this server's key. No server is sent another's."""
    # The whole address is matched, so that `api.openai.com.example.org` does not pass.
    is_openai = re.fullmatch(
        r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", server, re.I | re.A
    )
    # The path counts too: a gateway may serve several providers under one host.
    own, named = (
        re.sub(r"^\w+://[^/]*", lambda host: host[0].lower(), address.strip().rstrip("/"))
        for address in (server, os.environ.get("OPENAI_BASE_URL", ""))
    )
    return OPENAI_KEY if is_openai or own == named else SERVER_KEY


class _OtherServersClient(openai.OpenAI):
    """A client that sends no organisation, project or header that is set for OpenAI."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        json = "application/json"
        return {"Accept": json, "Content-Type": json, "User-Agent": self.user_agent}


class ServedModel(LanguageModel):
    def __init__(self, name: str, server: str) -> None:
        self._server = _checked(server)
        self._variable = key_variable(self._server)
        self._key = os.environ.get(self._variable, "").strip()
        self._refused: set[str] = set()
        super().__init__(name, [self._server, name])

    def _write(self, prompts: Sequence[str], seed: int, picture: Picture | None) -> Batches:
        shown = data_url(load_picture(picture), AMPLE_SIDE) if picture else None
        for prompt in prompts:
            yield {prompt: self._ask(_message(prompt, shown), temperature=0.9, seed=seed)}

    def _answer(self, questions: Sequence[str], picture: Picture | None) -> Batches:
        shown = data_url(load_picture(picture), AMPLE_SIDE) if picture else None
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
            raise self._failure(self._cause(error)) from None
        except HybridCBMError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            # The client passes on whatever came with status 200.
            cause = "its reply is not a chat completion. Such an address usually ends in /v1"
            raise self._failure(cause) from None
        return self._without_key(reply).encode(errors="replace").decode()

    def _failure(self, cause: str) -> HybridCBMError:
        cause = " ".join(self._without_key(cause).split())[:300].rstrip(".")
        return HybridCBMError(f"Cannot ask {self.name} at {self._server}: {cause}.")

    def _without_key(self, text: str) -> str:
        # A short key is a placeholder such as "none", which ordinary text may contain.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def _cause(self, error: openai.APIError) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"no reply within {TIMEOUT_SECONDS:g} seconds, in {RETRIES + 1} tries"
        if not isinstance(error, openai.APIStatusError):
            return f"the connection failed ({first_line(error.__cause__ or error)})"
        if error.response.is_redirect:
            target = error.response.headers.get("location")
            return f"it redirects to {target!r}. If you trust that server, give its address"
        if error.status_code == 401:
            return f"it wants a valid key: set {self._variable}"
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        what = "is over its rate limit or quota" if error.status_code == 429 else "failed"
        return f"it {what}, with status {error.status_code}: {said or 'no message'}"

    @cached_property
    def _client(self) -> openai.OpenAI:
        if not re.fullmatch(r"[!-~]*", self._key):
            raise self._failure(f"{self._variable} holds a space or a character that no key has")
        kind = openai.OpenAI if self._variable == OPENAI_KEY else _OtherServersClient
        return kind(
            base_url=self._server,
            api_key=self._key or "none",  # The client insists on one.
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
    """A reply's text. It may come in chunks, of which those of other types are reasoning."""
    if isinstance(content, str | None):
        return content or ""
    texts = [chunk for chunk in content if chunk.get("type", "text") in ("text", "output_text")]
    return "".join(chunk.get("text") or "" for chunk in texts)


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
