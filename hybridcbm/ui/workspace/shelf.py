"""The workspace's models, each a checkpoint in a folder of its own."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hybridcbm.method.pictures import objects
from hybridcbm.method.trained import Model
from hybridcbm.runtime.memo import Memo
from hybridcbm.store import checkpoint
from hybridcbm.store.loading import load_model
from hybridcbm.ui.workspace.album import DIGEST

# Enough for a crowd of visitors. The pictures, which take the room, are mapped from disk.
_in_memory = Memo(32)


class Shelf:
    def __init__(self, workspace: Path) -> None:
        self.folder, self._pictures = workspace / "models", workspace / "pictures"

    def save(self, model: Model) -> str:
        """Returns the name to load it by."""
        folder = self.folder / f"step-{secrets.token_hex(8)}"
        checkpoint.save(model, folder)
        shared = [file.name for file in list(folder.glob("*.safetensors")) if self._share(file)]
        if any(name.startswith("pictures-") for name in shared):
            _in_memory.get(folder, lambda: model)
        return folder.name

    def load(self, name: str) -> Model:
        folder = self.folder / name
        return _in_memory.get(folder, lambda: self._with_pictures_here(load_model(folder)))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def _share(self, file: Path) -> bool:
        """Tensor files are named by their checksums, and most do not change from step to step."""
        for twin in self.folder.glob(f"*/{file.name}"):
            with suppress(OSError):  # The twin has just gone, or the disk has no hard links.
                if twin != file:
                    os.link(twin, link := file.with_name("shared"))
                    link.replace(file)
                    return True
        return False

    def _with_pictures_here(self, model: Model) -> Model:
        """A checkpoint lists whole paths, and the workspace may have been moved since."""

        def here(file: Any) -> Any:
            is_ours = isinstance(file, str) and fnmatch(Path(file).parent.name, DIGEST)
            return self._pictures.joinpath(*Path(file).parts[-2:]) if is_ours else file

        splits = {
            name: replace(split, files=objects(list(map(here, split.files))))
            for name, split in model.data.splits.items()
            if split.files is not None
        }
        return replace(model, data=replace(model.data, splits={**model.data.splits, **splits}))
