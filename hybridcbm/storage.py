"""Versioned folders of JSON and safetensors, replaced atomically.

Tensor files are named after their checksum, and the manifest that lists them is swapped in last
with one rename. A reader therefore finds the old state or the new one, whenever a writer dies.
"""

import hashlib
import json
import os
import re
import tempfile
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

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Format:
    kind: str
    manifest: str
    version: int
    groups: tuple[str, ...]

    def is_in(self, folder: Path) -> bool:
        return (folder / self.manifest).is_file()

    def write(self, folder: Path, fields: Mapping[str, Any], groups: Mapping[str, Arrays]) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            checksums = {
                group: _write_arrays(folder, group, groups[group]) for group in self.groups
            }
            manifest = {"format": self.kind, "version": self.version, "sha256": checksums, **fields}
            text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
            with replacing(folder / self.manifest) as partial:
                partial.write_text(text + "\n", encoding="ascii")
            self._sweep(folder, keep={_file_name(*pair) for pair in checksums.items()})
        except (OSError, SafetensorError) as error:
            raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error

    @contextmanager
    def read(self, folder: Path) -> Iterator[tuple[dict[str, Any], dict[str, Arrays]]]:
        """Yield the fields and the arrays. Whatever then does not fit is reported as damage."""
        path = folder / self.manifest
        if not path.is_file():
            raise HybridCBMError(f"{folder} is not a {self.kind}: it has no {self.manifest}.")
        with _reporting_damage(path):
            fields = json.loads(path.read_bytes())
            kind, version = fields["format"], int(fields["version"])
            checksums = {group: str(fields["sha256"][group]) for group in self.groups}
        if kind != self.kind:
            raise HybridCBMError(f"{path} describes a {kind}, not a {self.kind}.")
        if version > self.version:
            raise HybridCBMError(
                f"{path} has format {version}, and this HybridCBM reads up to {self.version}. "
                "Upgrade HybridCBM."
            )
        groups = {group: _read_arrays(folder, group, value) for group, value in checksums.items()}
        with _reporting_damage(path):
            yield fields, groups

    def remove(self, folder: Path) -> None:
        if self.is_in(folder):
            (folder / self.manifest).unlink()
            self._sweep(folder, keep=set())

    def _sweep(self, folder: Path, keep: set[str]) -> None:
        ours = re.compile(rf"({'|'.join(self.groups)})-[0-9a-f]{{12}}\.safetensors")
        for path in folder.iterdir():
            if ours.fullmatch(path.name) and path.name not in keep:
                with suppress(OSError):  # Windows keeps a file that a reader has mapped.
                    path.unlink()


def require_writable(folder: Path) -> None:
    """Fail before a long run, not after it. Creates nothing."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _partial(path) as partial:
            yield partial
            _commit(partial, path)
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {path}: {first_line(error)}.") from error


def _file_name(group: str, checksum: str) -> str:
    return f"{group}-{checksum[:12]}.safetensors"


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _partial(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _commit(partial: Path, path: Path) -> None:
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def _write_arrays(folder: Path, group: str, arrays: Arrays) -> str:
    with _partial(folder / group) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, partial)
        partial.chmod(mode)  # safetensors would leave it readable by its owner alone.
        checksum = _checksum(partial)
        _commit(partial, folder / _file_name(group, checksum))
    return checksum


def _read_arrays(folder: Path, group: str, checksum: str) -> Arrays:
    path = folder / _file_name(group, checksum)
    with _reporting_damage(path):
        if _checksum(path) != checksum:
            raise ValueError("its checksum differs, so it was cut short or changed")
        # The torch loader maps the file into memory; the NumPy one would copy it.
        return {name: tensor.numpy() for name, tensor in load_file(path).items()}


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise HybridCBMError(f"{path} is damaged: it lacks {error}.") from error
    except (OSError, ValueError, TypeError, IndexError, RuntimeError, SafetensorError) as error:
        raise HybridCBMError(f"{path} is damaged: {first_line(error)}.") from error
