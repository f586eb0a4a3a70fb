"""The files of a Hugging Face Space, gathered from a checkout or from an installed package."""

import io
import json
from importlib import metadata
from pathlib import Path

from huggingface_hub import SpaceCardData

from hybridcbm.budgets import AMPLE_SIDE
from hybridcbm.data.readers.trees import example_pictures
from hybridcbm.encoders.pictures import load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime import hub
from hybridcbm.runtime.cards import card
from hybridcbm.runtime.files import assets_dir, digest_of_file, example_photos
from hybridcbm.runtime.guard import digest_of
from hybridcbm.store import local_pictures

EXAMPLES_FOLDER, EXAMPLES_VARIABLE = "examples", "HYBRIDCBM_EXAMPLES"
_DIGESTS = "hybridcbm-files.json"
_PACKAGE = Path(__file__).resolve().parents[1]
_CODE, _DATA = (".py", ".css", ".js", ".html"), (".json", ".safetensors", ".txt", ".md")
_APP = """\
import sys

from hybridcbm.cli import main

sys.exit(main(["app", *sys.argv[1:]]))
"""
_ABOUT = """\
Image classifiers that show their reasons. `hybridcbm space` made this Space, and replaces its
files. The variable `HYBRIDCBM_MODELS`, in the settings, lists the models that it serves."""


def front_matter() -> SpaceCardData:
    """The Space gets the Gradio that this machine has, which is known to suit the code."""
    return SpaceCardData(
        title="HybridCBM",
        short_description="Image classifiers that show their reasons",
        sdk="gradio",
        sdk_version=metadata.version("gradio"),
        python_version="3.11",
        app_file="app.py",
        license="apache-2.0",
    )


def upload(space: hub.Repository, files: hub.Files) -> None:
    """Put these files into a Space that is empty or ours. What its owner changed there stays."""
    present = set(space.files())
    listed = space.read(_DIGESTS) if _DIGESTS in present else None
    if present - {".gitattributes", hub.CARD} and "hybridcbm/__init__.py" not in present:
        raise HybridCBMError(
            f"The Space {space.name} was not made by `hybridcbm space`, so it is left as it is. "
            "Choose another name."
        )
    ours = {name: _digest(content) for name, content in files.items()}
    # A Space of an earlier release has no list, and only the package is known to be ours there.
    before = json.loads(listed) if listed else dict.fromkeys(filter(_is_code, present), "unknown")
    if not any(name.startswith(f"{EXAMPLES_FOLDER}/") for name in files):
        ours |= {
            name: own for name, own in before.items() if name.startswith(f"{EXAMPLES_FOLDER}/")
        }
    changing = {name for name in ours | before if before.get(name, "") != ours.get(name, "")}
    for name in sorted(changing & present) if listed else ():
        if _digest(space.read(name) or b"") not in (before.get(name), ours.get(name)):
            raise HybridCBMError(
                f"{name} was changed in the Space {space.name}, and this update would replace it. "
                "Rename or delete it there, and run this again."
            )
    new = {name: files[name] for name in files if name in changing or name not in present}
    new[_DIGESTS] = json.dumps(ours, indent=0).encode()
    about = card(front_matter(), "# HybridCBM", _ABOUT)
    space.commit(new, about, (changing & present) - ours.keys(), "Upload HybridCBM")


def _is_code(name: str) -> bool:
    return name.startswith("hybridcbm/")


def _digest(content: Path | bytes) -> str:
    return digest_of_file(content) if isinstance(content, Path) else digest_of(content)


def app_files() -> dict[str, Path | bytes]:
    """By their path in the Space."""
    assets = assets_dir()
    code = [path for path in _files(_PACKAGE, _CODE) if not path.is_relative_to(assets)]
    data = [path for path in _files(assets, _DATA) if path.name != local_pictures.FILE]
    data += example_photos(of_all_models=True)
    files: dict[str, Path | bytes] = {
        "app.py": _APP.encode(),
    }
    files |= {f"hybridcbm/{path.relative_to(_PACKAGE).as_posix()}": path for path in code}
    files |= {f"assets/{path.relative_to(assets).as_posix()}": path for path in data}
    return files | _project_files(is_installed=assets.is_relative_to(_PACKAGE))


def example_files(folder: Path) -> dict[str, Path | bytes]:
    """Shrunk and written afresh, which leaves a camera's notes of time and place behind."""
    files: dict[str, Path | bytes] = {}
    for number, path in enumerate(example_pictures(folder), 1):
        picture, file = load_picture(path).copy(), io.BytesIO()
        picture.thumbnail((AMPLE_SIDE, AMPLE_SIDE))
        picture.info.clear()
        picture.save(file, "JPEG", quality=92)
        files[f"{EXAMPLES_FOLDER}/{number:02}.jpg"] = file.getvalue()
    return files


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def _project_files(is_installed: bool) -> dict[str, Path | bytes]:
    if not is_installed:
        return {name: _PACKAGE.parent / name for name in ("requirements.txt", "LICENSE")}
    package = metadata.distribution("hybridcbm")
    needed = [line for line in package.requires or () if "extra ==" not in line]
    return {
        "requirements.txt": "".join(f"{line}\n" for line in needed).encode(),
        "LICENSE": (package.read_text("licenses/LICENSE") or "").encode(),
    }
