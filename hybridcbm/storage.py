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
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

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
            checksums = {}
            for group in self.groups:
                content = save({k: np.ascontiguousarray(v) for k, v in groups[group].items()})
                checksums[group] = hashlib.sha256(content).hexdigest()
                _replace(folder / _file_name(group, checksums[group]), content)
            manifest = {"format": self.kind, "version": self.version, "sha256": checksums, **fields}
            text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
            _replace(folder / self.manifest, text.encode() + b"\n")
            self._sweep(folder, keep={_file_name(*pair) for pair in checksums.items()})
        except OSError as error:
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
        ours = re.compile(rf"({'|'.join(self.groups)})-[0-9a-f]{{12}}\.safetensors(\.partial)?")
        for path in folder.iterdir():
            if ours.fullmatch(path.name) and path.name not in keep:
                path.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Fail before a long run, not after it. Creates nothing."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise HybridCBMError(f"Cannot write to {folder}: {first_line(error)}.") from error


def _file_name(group: str, checksum: str) -> str:
    return f"{group}-{checksum[:12]}.safetensors"


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read_arrays(folder: Path, group: str, checksum: str) -> Arrays:
    path = folder / _file_name(group, checksum)
    with _reporting_damage(path):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                raise ValueError("it was cut short or changed, for its checksum differs")
        return load_file(path)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise HybridCBMError(f"{path} is damaged: it lacks {error}.") from error
    except (OSError, ValueError, TypeError, IndexError, RuntimeError, SafetensorError) as error:
        raise HybridCBMError(f"{path} is damaged: {first_line(error)}.") from error
