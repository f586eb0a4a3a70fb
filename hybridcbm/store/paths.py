"""Where the bundled assets and the user's cache live."""

import os
from pathlib import Path

from platformdirs import user_data_path

from hybridcbm.errors import HybridCBMError


def assets_dir() -> Path:
    """A wheel holds the assets inside the package; a checkout holds them beside it."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "_assets", package.parent / "assets"):
        if folder.is_dir():
            return folder
    raise HybridCBMError(f"The bundled assets are missing from {package}. Reinstall HybridCBM.")


def cache_dir() -> Path:
    if chosen := os.environ.get("HYBRIDCBM_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hybridcbm"


def workspace_dir() -> Path:
    """Where the app keeps its user's work, unless a flag says otherwise."""
    chosen = os.environ.get("HYBRIDCBM_WORKSPACE")
    return Path(chosen) if chosen else user_data_path("hybridcbm", appauthor=False) / "workspace"


def example_photos() -> list[Path]:
    """The bundled photos, with the one that the manual starts from first."""
    names = ("lion", "cup", "rocket", "astronaut")
    return [assets_dir() / "examples" / f"{name}.jpg" for name in names]
