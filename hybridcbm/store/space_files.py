"""The files of a Hugging Face Space, gathered from a checkout or from an installed package."""

import fnmatch
import json
from importlib import metadata
from pathlib import Path

from huggingface_hub import SpaceCardData

from hybridcbm.data.readers.trees import example_pictures
from hybridcbm.encoders.pictures import jpeg_bytes, load_picture
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime import hub
from hybridcbm.runtime.files import assets_dir, digest_of_file, example_photos
from hybridcbm.runtime.guard import digest_of
from hybridcbm.runtime.hub import card
from hybridcbm.store.checkpoint import PICTURE_LIST

EXAMPLES_FOLDER, EXAMPLES_VARIABLE = "examples", "HYBRIDCBM_EXAMPLES"
_DIGESTS, _EXAMPLES = "hybridcbm-files.json", f"{EXAMPLES_FOLDER}/*"
_CODE = (".py", ".css", ".js", ".html", ".csv")
_DATA = (".json", ".safetensors", ".txt", ".md")
_APP = """\
import sys

from hybridcbm.cli import main

sys.exit(main(["app", *sys.argv[1:]]))
"""
_ABOUT = """\
Image classifiers that show their reasons. `hybridcbm space` made this Space, and replaces its
files. The variable `HYBRIDCBM_MODELS`, in the settings, lists the models that it serves."""


def front_matter() -> SpaceCardData:
    """The Space's settings. It gets the Gradio of this machine, which is known to suit the code."""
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
    if present - {".gitattributes", hub.CARD} and "hybridcbm/__init__.py" not in present:
        raise HybridCBMError(
            f"The Space {space.name} was not made by `hybridcbm space`, so it is left as it is. "
            "Choose another name."
        )
    listed = _DIGESTS in present and space.read(_DIGESTS)
    # A Space of an earlier release has no list, and only the package is known to be ours there.
    before = (
        json.loads(listed) if listed else dict.fromkeys(fnmatch.filter(present, "hybridcbm/*"), "?")
    )
    after = {name: _digest(content) for name, content in files.items()}
    if not fnmatch.filter(files, _EXAMPLES):
        after |= {name: before[name] for name in fnmatch.filter(before, _EXAMPLES)}
    changing = {name for name, _ in before.items() ^ after.items()}
    for name in sorted(changing & present) if listed else ():
        if _digest(space.read(name) or b"") not in (before.get(name), after.get(name)):
            raise HybridCBMError(
                f"{name} was changed in the Space {space.name}, and this update would replace it. "
                "Rename or delete it there, and run this again."
            )
    new = {name: files[name] for name in files.keys() - (present - changing)}
    new[_DIGESTS] = json.dumps(after, indent=0).encode()
    about = card(front_matter(), "# HybridCBM", _ABOUT)
    space.commit(new, about, (changing & present) - after.keys(), "Upload HybridCBM")


def _digest(content: Path | bytes) -> str:
    return digest_of_file(content) if isinstance(content, Path) else digest_of(content)


def app_files() -> dict[str, Path | bytes]:
    """The code, the assets and the requirements, by their path in the Space."""
    assets, package = assets_dir(), Path(__file__).resolve().parents[1]
    photos = example_photos(of_all_models=True)
    files: dict[str, Path | bytes] = {"app.py": _APP.encode()}
    for folder, root, suffixes in (("hybridcbm", package, _CODE), ("assets", assets, _DATA)):
        for path in sorted(root.rglob("*")):
            name = f"{folder}/{path.relative_to(root).as_posix()}"
            is_wanted = path.suffix in suffixes or (root == assets and path in photos)
            if is_wanted and "/." not in name and path.name != PICTURE_LIST:
                files[name] = path
    if not assets.is_relative_to(package):  # This is a checkout.
        return files | {name: package.parent / name for name in ("requirements.txt", "LICENSE")}
    installed = metadata.distribution("hybridcbm")
    needed = (f"{line}\n" for line in installed.requires or () if "extra ==" not in line)
    files["requirements.txt"] = "".join(needed).encode()
    files["LICENSE"] = (installed.read_text("licenses/LICENSE") or "").encode()
    return files


def example_files(folder: Path) -> dict[str, Path | bytes]:
    """The folder's pictures, shrunk and written afresh, without a camera's time and place."""
    return {
        f"{EXAMPLES_FOLDER}/{number:02}.jpg": jpeg_bytes(load_picture(path))
        for number, path in enumerate(example_pictures(folder), 1)
    }
