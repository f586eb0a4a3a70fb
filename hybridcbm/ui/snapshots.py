"""A visitor's earlier models, kept on disk so that the server's memory stays level."""

import json
import weakref
from pathlib import Path
from uuid import uuid4

import numpy as np
from safetensors.numpy import load_file, save_file

from hybridcbm.model.bank import ConceptBank
from hybridcbm.model.trained import Head, Model
from hybridcbm.store.checkpoint import concept_from


class Snapshot:
    """The training data stays in memory, where every model of one visit shares it."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.data, self.config = model.data, model.config
        self._rest = model.translator, model.scope_check, model.normalises
        self._path = folder / f"{uuid4().hex}.safetensors"
        entries = json.dumps([vars(concept) for concept in model.bank.entries]).encode()
        arrays = {"vectors": model.bank.vectors, "names": model.bank.name_vectors}
        arrays |= {"entries": np.frombuffer(entries, np.uint8), **vars(model.head)}
        save_file({key: np.ascontiguousarray(each) for key, each in arrays.items()}, self._path)
        weakref.finalize(self, self._path.unlink, missing_ok=True)

    def load(self) -> Model:
        arrays = load_file(self._path)
        entries = tuple(map(concept_from, json.loads(arrays.pop("entries").tobytes())))
        bank = ConceptBank(entries, arrays.pop("vectors"), arrays.pop("names"))
        return Model(self.data, self.config, bank, Head(**arrays), *self._rest)
