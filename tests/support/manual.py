"""Running what the docs tell a reader to type."""

import os
import re
import subprocess
import sys
from pathlib import Path

from helpers import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def like_a_clone(folder):
    for name in ("app.py", "train_accelerate.py", "assets"):
        (folder / name).symlink_to(ROOT / name)


def activated(env=None):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path} | (env or {})


def shell(script, folder, env=None):
    """Every command must succeed. Returns what they printed."""
    command = ["bash", "-euc", script]
    done = subprocess.run(command, cwd=folder, env=activated(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
