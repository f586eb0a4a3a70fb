"""One loopback Hub and one client for all tests, since a client starts slowly."""

import atexit
from contextlib import ExitStack

import pytest
from hub_client import hub_client
from hub_server import WRITER, hub_server

ENCODER = "lab/encoder"
_shared = []


@pytest.fixture
def hub(tmp_path_factory, tiny_encoder):
    """Empty but for the tiny encoder."""
    if not _shared:
        stack = ExitStack()
        atexit.register(stack.close)
        server = stack.enter_context(hub_server())
        home = tmp_path_factory.mktemp("hub-client")
        _shared.extend([server, stack.enter_context(hub_client(server, home))])
        server.add(ENCODER, tiny_encoder)
    server, encoder = _shared[0], _shared[0].models[ENCODER]
    for each in (server.models, server.spaces, server.refusals):
        each.clear()
    server.models[ENCODER], server.is_down = encoder, False
    return server


@pytest.fixture
def client(hub):
    """With a token that may write, and nothing downloaded."""
    _shared[1].token = WRITER
    _shared[1].forget_downloads()
    return _shared[1]
