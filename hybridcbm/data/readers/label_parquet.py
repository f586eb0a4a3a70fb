"""A parquet file that lies among the pictures and lists them, such as `metadata.parquet`."""

import io
from pathlib import Path
from typing import Any

import datasets
import pyarrow
import pyarrow.parquet

from hybridcbm import limits
from hybridcbm.data.readers.label_json import as_cell
from hybridcbm.data.readers.tables import Row, Table
from hybridcbm.encoders.pictures import Packed
from hybridcbm.errors import HybridCBMError, first_line


def parquet_table(path: Path, packed: Packed | None) -> Table:
    """`packed` is the file, if it lies in a zip."""
    try:
        with io.BytesIO(packed.read()) if packed else path.open("rb") as file:
            limits.require_at_most(
                file.seek(0, io.SEEK_END), limits.LABEL_FILE_BYTES, "bytes", path
            )
            parquet = pyarrow.parquet.ParquetFile(file)
            # A small file can unpack to far more than a text file of the largest size holds.
            cells = parquet.metadata.num_rows * parquet.metadata.num_columns
            limits.require_at_most(cells, limits.LABEL_FILE_BYTES // 10, "cells", path)
            found = parquet.read()
        features = datasets.Features.from_arrow_schema(found.schema)
        columns = [_cells(found[name].to_pylist(), features[name]) for name in found.column_names]
    except HybridCBMError:
        raise
    except (OSError, ValueError, LookupError, pyarrow.ArrowException) as error:
        raise HybridCBMError(f"Cannot read {path} as parquet: {first_line(error)}.") from error
    rows = [Row(number, list(row)) for number, row in enumerate(zip(*columns, strict=True), 1)]
    return Table(str(path), found.column_names, rows, unit="row")


def _cells(values: list[Any], feature: Any) -> list[str]:
    if isinstance(feature, datasets.ClassLabel):
        values = list(map(dict(enumerate(feature.names)).get, values))
    return ["" if isinstance(each, bytes | dict) else as_cell(each).strip() for each in values]
