"""The app in a process of its own, on loopback."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

APP = Path(__file__).resolve().parents[1] / "app.py"


@contextmanager
def serving(*flags: str) -> Iterator[tuple[str, int]]:
    """Yields its address and its process id, as soon as the page answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, opener = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({}))
    command = [sys.executable, APP, "--port", str(port), *flags]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*command, "--workspace", folder], stdout=subprocess.DEVNULL) as server,
    ):
        try:
            while server.poll() is None:
                try:
                    opener.open(address).read()
                    break
                except URLError:
                    time.sleep(0.05)
            else:
                raise SystemExit("The app did not start.")
            yield address, server.pid
        finally:
            server.kill()
