"""Finding a data set in a folder, and downloading those that allow it."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import cache_dir

log = logging.getLogger(__name__)
# Archives and download tools wrap a set in up to this many folders.
_DEEPEST = 3
# These mirror the folders of pictures, and hold none.
_NO_PICTURES = {"__MACOSX", "Annotations"}
_CUB_URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
_CUB_MD5 = "97eceeb196236b17998738112f37df78"


def find(root: Path, marker: str) -> Path | None:
    """The topmost folder in which the pattern `marker` matches."""
    for depth in range(_DEEPEST + 1):
        matches = root.glob("*/" * depth + marker)
        found = sorted({path.parents[marker.count("/")] for path in matches})
        found = [path for path in found if _NO_PICTURES.isdisjoint(path.relative_to(root).parts)]
        if len({path.resolve() for path in found}) > 1:
            raise HybridCBMError(f"Both {found[0]} and {found[-1]} have {marker}. Name one.")
        if found:
            return found[0]
    return None


def require(root: Path, marker: str, advice: str) -> Path:
    if (base := find(root, marker)) is None:
        raise HybridCBMError(f"{root} has no {marker}. {advice}")
    return base


def fetched(root: Path, marker: str, download: Callable[[Path], object]) -> Path:
    """Of several processes one downloads, and the others wait for it."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "data-sets.lock"):
        if find(root, marker) is None:
            log.info("%s has no %s, so the data set is downloaded there.", root, marker)
            try:
                download(root)
            except Exception as error:  # Networks and archives share no narrower type.
                raise HybridCBMError(
                    f"Cannot download the data set to {root}: {first_line(error)}. Try again, or "
                    "unpack its official archive there."
                ) from error
    return require(root, marker, "The download is incomplete: delete it, and try again.")


def through_torchvision(name: str) -> Callable[[Path], object]:
    def download(root: Path) -> object:
        from torchvision import datasets

        return getattr(datasets, name)(root, download=True)

    return download


def download_cub(root: Path) -> None:
    from torchvision.datasets import utils

    utils.download_and_extract_archive(_CUB_URL, root, md5=_CUB_MD5)
