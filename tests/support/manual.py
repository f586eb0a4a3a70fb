"""Running what the docs tell a reader to type."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import ROOT, run_cli


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language, heading=None):
    """The page's code blocks in that language. With a `heading`, those of its section."""
    text = text_of(page)
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def run_commands(page, encoder, heading=None):
    """Run the page's commands here, with this encoder for new models. Returns what they printed."""
    printed = ""
    for line in "".join(blocks(page, "sh", heading)).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line)
        if program != "hybridcbm":
            printed += shell(line, Path.cwd())
            continue
        is_new_model = words[0] == "train" and "--from" not in words
        result = run_cli(*words, *["--backbone", encoder] * is_new_model)
        assert result.code == 0, result.err
        printed += result.out
    return printed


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
