"""Which key belongs to which server. No server is sent another's."""

import os
import re
from dataclasses import dataclass, field

OPENAI_KEY, SERVER_KEY = "OPENAI_API_KEY", "HYBRIDCBM_SERVER_KEY"
# The whole address is matched, so that `api.openai.com.example.org` does not pass.
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.I | re.ASCII)
_ADDRESS = re.compile(r"(https?://[^/]*)(.*)", re.I)


@dataclass(frozen=True)
class Credentials:
    """`variable` names the environment variable that holds the server's `key`, if it has one."""

    variable: str
    key: str = field(repr=False)

    @classmethod
    def for_server(cls, server: str) -> "Credentials":
        base_url = os.environ.get("OPENAI_BASE_URL", "")
        is_openai = _OPENAI.fullmatch(server) or _comparable(server) == _comparable(base_url)
        variable = OPENAI_KEY if is_openai else SERVER_KEY
        return cls(variable, os.environ.get(variable, "").strip())

    @property
    def are_openai(self) -> bool:
        return self.variable == OPENAI_KEY

    def hidden_in(self, text: str) -> str:
        # A short key is a placeholder such as "none", which ordinary text may contain.
        return text.replace(self.key, "[key]") if len(self.key) >= 8 else text


def _comparable(address: str) -> str:
    """The path counts too: a gateway may serve several providers under one host."""
    found = _ADDRESS.fullmatch(address.strip())
    return found[1].lower() + found[2].rstrip("/") if found else ""
