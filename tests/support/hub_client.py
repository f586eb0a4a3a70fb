"""A process whose Hub client knows only the loopback Hub.

The client fixes its address and its cache on import, and the other tests need the real ones.
"""

import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

from hub_server import WRITER


class Client:
    """`client(function, ...)` calls it in that process, with `token`."""

    def __init__(self, pool, home):
        self._pool, self.home, self.token = pool, home, WRITER

    def __call__(self, function, *arguments, **options):
        return self._pool.submit(_call, self.token, function, arguments, options).result(300)

    def forget_downloads(self):
        shutil.rmtree(self.home / "hf", ignore_errors=True)


@contextmanager
def hub_client(hub, home):
    with ProcessPoolExecutor(1, get_context("spawn"), _enter, (hub.environment(home),)) as pool:
        yield Client(pool, home)


def _enter(environment):
    assert "huggingface_hub" not in sys.modules
    os.environ.update(environment)


def _call(token, function, arguments, options):
    from huggingface_hub import constants

    assert constants.ENDPOINT.startswith("http://127.0.0.1:")
    os.environ["HF_TOKEN"] = token
    return function(*arguments, **options)
