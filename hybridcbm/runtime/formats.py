"""Versioned folders of JSON and safetensors, replaced atomically.

Tensor files are named after their checksum, and the manifest that lists them is swapped in last
with one rename. A reader therefore finds the old state or the new one, whenever a writer dies.
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import (
    commit,
    digest_of_file,
    locked,
    reporting_failure,
    require_writable,
)

Arrays = Mapping[str, np.ndarray]
_SIGNS_OF_DAMAGE = (
    OSError,
    SafetensorError,
    RuntimeError,
    OverflowError,
    ValueError,
    TypeError,
    IndexError,
    AttributeError,
)


@dataclass(frozen=True)
class Format:
    """A kind of stored folder: the name of its JSON file, and its groups of arrays."""

    kind: str
    manifest: str
    version: int
    groups: tuple[str, ...]

    @property
    def patterns(self) -> list[str]:
        """Glob patterns of the format's files, with the manifest first."""
        return [self.manifest, *(f"{group}-*.safetensors" for group in self.groups)]

    def is_in(self, folder: Path) -> bool:
        return (folder / self.manifest).is_file()

    def is_foreign(self, folder: Path) -> bool:
        """Whether somebody else's file has the manifest's name. A damaged one still names us."""
        path = folder / self.manifest
        if not path.is_file():
            return path.exists()
        with path.open("rb") as file:
            start = file.read(4096)
        return bool(start) and json.dumps(self.kind).encode() not in start

    def require_replaceable(self, folder: Path) -> None:
        if self.is_foreign(folder):
            raise HybridCBMError(
                f"{folder / self.manifest} is not of a {self.kind}, so it is left as it is. Move "
                "it, or choose another folder."
            )
        require_writable(folder)

    def owns(self, name: str) -> bool:
        """Whether a file is ours. `patterns` match another's `model-1-of-2.safetensors` too."""
        tensors = rf"({'|'.join(self.groups)})-[0-9a-f]{{12}}\.safetensors"
        return name == self.manifest or bool(re.fullmatch(tensors, name))

    def write(self, folder: Path, fields: Mapping[str, Any], groups: Mapping[str, Arrays]) -> None:
        self.require_replaceable(folder)
        with reporting_failure(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with self._staging(folder) as staging:
                checksums = {name: _save(groups[name], staging / name) for name in self.groups}
                head = {"format": self.kind, "version": self.version, "sha256": checksums}
                text = json.dumps({**head, **fields}, allow_nan=False, separators=(",", ":"))
                (staging / self.manifest).write_text(text + "\n", encoding="ascii")
                paths = {group: _path(folder, group, checksums) for group in self.groups}
                for group, path in paths.items():
                    # Windows forbids replacing a file that a loaded model has mapped.
                    if not path.is_file() or digest_of_file(path) != checksums[group]:
                        commit(staging / group, path)
                commit(staging / self.manifest, folder / self.manifest)
                self._sweep(folder, keep=[folder / self.manifest, *paths.values()])

    @contextmanager
    def read(
        self, folder: Path, copy_only: str | None = None
    ) -> Iterator[tuple[dict[str, Any], dict[str, Arrays]]]:
        """Yield the fields and the arrays. Whatever then does not fit is reported as damage.

        The arrays are mapped into memory, which takes torch. `copy_only` reads one group without.
        """
        manifest, groups = folder / self.manifest, {}
        with locked(folder, shared=True):
            fields = self.fields(folder)
            with _reporting_damage(manifest):
                checksums = fields["sha256"]
                # An earlier version may have had fewer groups.
                wanted = [copy_only] if copy_only else checksums.keys() & self.groups
                paths = {group: _path(folder, group, checksums) for group in wanted}
            for group, path in paths.items():
                with _reporting_damage(path):
                    if digest_of_file(path) != checksums[group]:
                        raise ValueError("its checksum differs, so it was cut short or changed")
                    groups[group] = load_file(path) if copy_only else _mapped(path)
        with _reporting_damage(manifest):
            yield fields, groups

    def fields(self, folder: Path, name: str | None = None) -> dict[str, Any]:
        """The manifest, if this version can read it. `name` stands for the folder in messages."""
        path = folder / self.manifest
        if not path.is_file():
            raise HybridCBMError(
                f"{name or folder} is not a {self.kind}: it has no {self.manifest}."
            )
        with _reporting_damage(path):
            fields = json.loads(path.read_bytes())
            kind, version = fields["format"], int(fields["version"])
        if kind != self.kind:
            raise HybridCBMError(f"{name or path} describes a {kind}, not a {self.kind}.")
        if version > self.version:
            raise HybridCBMError(
                f"{name or path} has format {version}, and this HybridCBM reads up to "
                f"{self.version}. Upgrade HybridCBM."
            )
        return fields

    def remove(self, folder: Path) -> None:
        """Delete the format's own files."""
        if folder.is_dir() and not self.is_foreign(folder):
            with self._staging(folder):
                (folder / self.manifest).unlink(missing_ok=True)
                self._sweep(folder, keep=[])

    @contextmanager
    def _staging(self, folder: Path) -> Iterator[Path]:
        """Lock the folder, and yield an empty one in it. It clears what a killed writer left."""
        staging = folder / f".{self.manifest}.staging"
        with locked(folder):
            try:
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def _sweep(self, folder: Path, keep: list[Path]) -> None:
        for path in folder.iterdir():
            if self.owns(path.name) and path not in keep:
                with suppress(OSError):  # Windows keeps a file that a reader has mapped.
                    path.unlink()


def _path(folder: Path, group: str, checksums: Mapping[str, str]) -> Path:
    return folder / f"{group}-{checksums[group][:12]}.safetensors"


def _save(arrays: Arrays, path: Path) -> str:
    """The checksum of the file, once it is written."""
    path.touch()
    mode = path.stat().st_mode
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    path.chmod(mode)  # safetensors would leave it readable by its owner alone.
    return digest_of_file(path)


def _mapped(path: Path) -> Arrays:
    import safetensors.torch

    return {name: tensor.numpy() for name, tensor in safetensors.torch.load_file(path).items()}


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise HybridCBMError(f"{path} is damaged: it lacks {error}.") from error
    except _SIGNS_OF_DAMAGE as error:
        raise HybridCBMError(f"{path} is damaged: {first_line(error)}.") from error
