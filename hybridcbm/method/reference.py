"""What is ordinary for an encoder, as `recipes/calibrate_presence.py` measures it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch.nn.functional as F

from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.space import EmbeddingSpace, Encoded, Reference, centred, tensor, unit
from hybridcbm.language import vocabulary
from hybridcbm.method.data import TrainingData
from hybridcbm.method.presence import PresenceCheck
from hybridcbm.runtime.files import assets_dir, example_photos
from hybridcbm.runtime.formats import Format

CALIBRATIONS = Format("set of HybridCBM calibrations", "presence.json", 1, ("presence",))
RIVALS = 300


def reference_for(embedder: Embedder) -> Reference:
    """The encoder's measured reference, or else a borrowed one, scaled to its own scores."""
    rivals = rival_phrases(embedder)
    if known := _measured(embedder.encoder.space):
        return Reference(rivals, **known)
    encoder = embedder.encoder
    if encoder.has_regions:
        photos = encoder.encode_regions(example_photos())
    else:
        photos = Encoded(encoder.encode_images(example_photos()))
    return _borrowing(uncalibrated(rivals, photos), photos)


def stored_reference(data: TrainingData) -> Reference | None:
    """For a model that was saved without one, from what needs no encoder."""
    ahead, known = vocabulary.embedded_ahead(data.space), _measured(data.space)
    if ahead and known:
        rows = {text: row for row, text in enumerate(ahead.texts)}
        rivals = ahead.vectors[[rows[text] for text in _rival_texts()]]
        return Reference(unit(rivals).astype(np.float16), **known)
    if not data.has_pictures or len(data.candidates) < 2:
        return None
    photos = Encoded(data.splits["train"].sample(RIVALS).vectors)
    rivals = data.candidates.vectors[:: len(data.candidates) // RIVALS + 1]
    reference = _borrowing(uncalibrated(unit(rivals).astype(np.float16), photos), photos)
    return replace(reference, photos=reference.whole_centre[None])  # They are the user's own.


def rival_phrases(embedder: Embedder) -> np.ndarray:
    """Unit embeddings of phrases from all over the vocabulary."""
    embedder = vocabulary.knowing_it(embedder)
    return unit(embedder.phrases(_rival_texts(), "Embedding the vocabulary")).astype(np.float16)


def uncalibrated(rivals: np.ndarray, photos: Encoded) -> Reference:
    """Its chances are the margins' own sigmoid."""
    as_it_is = np.array([1, 0], np.float32)
    reference = Reference(rivals, unit(photos.whole).astype(np.float16), as_it_is)
    if photos.blocks is None:
        return reference
    centre = F.normalize(tensor(photos.blocks), dim=2).mean((0, 1)).numpy()
    return replace(reference, block_centre=centre, block_calibration=as_it_is)


def spreads(reference: Reference, photos: Encoded) -> dict[str, float]:
    """How much the rivals' margins vary over these photos: the unit of a borrowed calibration."""
    check = PresenceCheck(reference, reference.rivals)
    margins = {"whole": check.margins(centred(tensor(photos.whole), reference.whole_centre))}
    if photos.blocks is not None and reference.block_centre is not None:
        margins["block"] = check.margins(centred(tensor(photos.blocks), reference.block_centre))
    return {name: max(float(own.std()), 1e-6) for name, own in margins.items()}


def store(
    references: Sequence[tuple[EmbeddingSpace, Reference]], borrowed: Mapping[str, list[float]]
) -> None:
    arrays = {
        f"{at}.{name}": array
        for at, (_, reference) in enumerate(references)
        for name, array in vars(reference).items()
        if name != "rivals"
    }
    fields = {"spaces": [space.identity for space, _ in references], "borrowed": borrowed}
    CALIBRATIONS.write(assets_dir() / "presence", fields, {"presence": arrays})


def _borrowing(reference: Reference, photos: Encoded) -> Reference:
    borrowed = _stored()[0]["borrowed"]
    calibrations = {
        f"{name}_calibration": np.array([borrowed[name][0] / spread, borrowed[name][1]], np.float32)
        for name, spread in spreads(reference, photos).items()
    }
    return replace(reference, **calibrations)


def _rival_texts() -> list[str]:
    texts = vocabulary.texts()
    return texts[:: len(texts) // RIVALS]


def _measured(space: EmbeddingSpace) -> dict[str, np.ndarray]:
    fields, arrays = _stored()
    for at, identity in enumerate(fields["spaces"]):
        if space.matches(EmbeddingSpace(**identity)):
            return {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{at}.")}
    return {}


@cache
def _stored() -> tuple[dict, Mapping[str, np.ndarray]]:
    with CALIBRATIONS.read(assets_dir() / "presence") as (fields, groups):
        return fields, groups["presence"]
