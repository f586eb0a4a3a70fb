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
from safetensors.numpy import save_file
from safetensors.torch import load_file

from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.runtime.files import commit, digest_of_file, locked, require_writable

Arrays = Mapping[str, np.ndarray]
_SIGNS_OF_DAMAGE = (
    *(OSError, SafetensorError, RuntimeError, OverflowError),
    *(ValueError, TypeError, IndexError, AttributeError),
)


@dataclass(frozen=True)
class Format:
    kind: str
    manifest: str
    version: int
    groups: tuple[str, ...]

    @property
    def patterns(self) -> list[str]:
        """Of the format's own files."""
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
        """Stricter than `patterns`, which another library's `model-1-of-2.safetensors` matches."""
        tensors = rf"({'|'.join(self.groups)})-[0-9a-f]{{12}}\.safetensors"
        return name == self.manifest or bool(re.fullmatch(tensors, name))

    def write(self, folder: Path, fields: Mapping[str, Any], groups: Mapping[str, Arrays]) -> None:
        self.require_replaceable(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with locked(folder), self._staging(folder) as staging:
                checksums = {
                    group: _write_arrays(staging, group, groups[group]) for group in self.groups
                }
                head = {"format": self.kind, "version": self.version, "sha256": checksums}
                text = json.dumps({**head, **fields}, allow_nan=False, separators=(",", ":"))
                (staging / self.manifest).write_text(text + "\n", encoding="ascii")
                files = {_file_name(*pair): pair[1] for pair in checksums.items()}
                for name, checksum in files.items():
                    # Windows forbids replacing a file that a loaded model has mapped.
                    if not (
                        (folder / name).is_file() and digest_of_file(folder / name) == checksum
                    ):
                        commit(staging / name, folder / name)
                commit(staging / self.manifest, folder / self.manifest)
                self._sweep(folder, keep=[*files, self.manifest])
        except (OSError, SafetensorError) as error:
            raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error

    @contextmanager
    def read(self, folder: Path) -> Iterator[tuple[dict[str, Any], dict[str, Arrays]]]:
        """Yield the fields and the arrays. Whatever then does not fit is reported as damage."""
        path = folder / self.manifest
        with locked(folder, shared=True):
            fields = self.fields(folder)
            with _reporting_damage(path):
                # An earlier version may have had fewer groups.
                listed = fields["sha256"]
                checksums = {group: str(listed[group]) for group in self.groups if group in listed}
            groups = {group: _read_arrays(folder, group, own) for group, own in checksums.items()}
        with _reporting_damage(path):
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
        if not folder.is_dir() or self.is_foreign(folder):
            return
        with locked(folder), self._staging(folder):
            (folder / self.manifest).unlink(missing_ok=True)
            self._sweep(folder, keep=[])

    @contextmanager
    def _staging(self, folder: Path) -> Iterator[Path]:
        """It has one name, so that what a killed writer left is cleared by the next."""
        staging = folder / f".{self.manifest}.staging"
        try:
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _sweep(self, folder: Path, keep: list[str]) -> None:
        for path in folder.iterdir():
            if self.owns(path.name) and path.name not in keep:
                with suppress(OSError):  # Windows keeps a file that a reader has mapped.
                    path.unlink()


def _file_name(group: str, checksum: str) -> str:
    return f"{group}-{checksum[:12]}.safetensors"


def _write_arrays(folder: Path, group: str, arrays: Arrays) -> str:
    path = folder / group
    path.touch()
    mode = path.stat().st_mode
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    path.chmod(mode)  # safetensors would leave it readable by its owner alone.
    checksum = digest_of_file(path)
    path.rename(folder / _file_name(group, checksum))
    return checksum


def _read_arrays(folder: Path, group: str, checksum: str) -> Arrays:
    path = folder / _file_name(group, checksum)
    with _reporting_damage(path):
        if digest_of_file(path) != checksum:
            raise ValueError("its checksum differs, so it was cut short or changed")
        # The torch loader maps the file into memory; the NumPy one would copy it.
        return {name: tensor.numpy() for name, tensor in load_file(path).items()}


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise HybridCBMError(f"{path} is damaged: it lacks {error}.") from error
    except _SIGNS_OF_DAMAGE as error:
        raise HybridCBMError(f"{path} is damaged: {first_line(error)}.") from error
