"""How a picture is explained: signed contributions that add up to the logit, each with its box.

A `Sight` multiplies every region by a concept's probe. The best of those products are the score,
and `boxes.py` draws the box around them. The name has no part in either.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.special import expit, logit
from torch import Tensor

from hybridcbm.encoders.base import PICTURES_AT_ONCE, Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.pictures import (
    AMPLE_SIDE,
    PREVIEW_SIDE,
    Picture,
    UnreadablePicture,
    is_thumbnail,
    load_picture,
    side_for,
)
from hybridcbm.encoders.space import Encoded, centred, tensor
from hybridcbm.errors import HybridCBMError
from hybridcbm.limits import LISTED
from hybridcbm.method.bank import Concept
from hybridcbm.method.boxes import GRID, box_of_best
from hybridcbm.method.lessons import chance_of
from hybridcbm.method.model import ConceptLayer
from hybridcbm.method.pictures import FeatureSet, original_file
from hybridcbm.method.presence import PresenceCheck, is_seen, stored_blocks
from hybridcbm.method.regions import as_grid
from hybridcbm.method.trained import Inputs, Model, embeddings_of

Opinion = Callable[[Sequence[str]], Sequence[bool | None]]
"""A vision-language model's yes, no or neither to each phrase, about one picture."""
CROPS = 4
# The reasons that are read first, and so are boxed and measured.
LEADING_REASONS = 3
_CONCEPT_FIELDS = (
    "text classes origin fidelity fidelity_split other_names edit id is_weak is_unnamed"
)


@dataclass(frozen=True, eq=False)
class Sight:
    """One picture's `regions`, its `embedding`, and its concept `scores`, not centred.

    `blocks` are its centred blocks in the space that text shares, if they are known. `frame` is
    the share of its width and height that the encoder saw.
    """

    model: Model
    regions: Tensor
    embedding: np.ndarray
    scores: np.ndarray
    blocks: Tensor | None
    frame: tuple[float, float]

    def presence(self, vectors: np.ndarray) -> np.ndarray | None:
        """The chance that each of these phrases is seen. None if the model cannot check any."""
        if (reference := self.model.data.reference) is None:
            return None
        check = PresenceCheck(reference, vectors, self.model.ordinary_region)
        return check(tensor(self.embedding), self.blocks)[0].numpy()

    def concept_presence(self, indices: Sequence[int]) -> dict[int, float]:
        """The chance that each is seen, of these concepts that were taught or have a name."""
        bank = self.model.bank
        taught = {
            i: float(chance_of(bank[i], self.scores[i])) for i in indices if bank[i].calibration
        }
        rows = [i for i in indices if not bank[i].is_unnamed and bank.name_vectors[i].any()]
        chances = self.presence(bank.name_vectors[rows])
        return ({} if chances is None else dict(zip(rows, chances.tolist(), strict=True))) | taught

    def heat(self, index: int) -> np.ndarray:
        """The concept's matches over the picture. With one region, it is tried on each block."""
        regions = self.regions if self.model.has_regions or self.blocks is None else self.blocks[0]
        grid = as_grid(regions[None] @ tensor(self.model.bank.probes[index, :, None]))
        return F.interpolate(grid, max(GRID, grid.shape[2]), mode="bilinear")[0, 0].numpy()

    def box(self, index: int) -> tuple[float, ...] | None:
        """Where the concept's score comes from. None stands for the whole picture."""
        matches = self.regions @ tensor(self.model.bank.probes[index])
        return box_of_best(matches.numpy(), self.model.bank[index].reach, self.frame)


@torch.no_grad()
def sights(model: Model, pictures: Inputs) -> Iterator[Sight]:
    """How the model sees each of these embedded pictures."""
    layer, pictures = ConceptLayer(model.bank), model.prepared(pictures)
    reference = model.data.reference
    for row in range(len(pictures)):
        one, blocks, frame = pictures.take(slice(row, row + 1)), None, (1, 1)
        if isinstance(one, FeatureSet):
            blocks = stored_blocks(model.data, one)
        elif one.blocks is not None and reference and reference.block_centre is not None:
            blocks = centred(tensor(one.blocks), reference.block_centre)
        if isinstance(one, Encoded) and one.frames is not None:
            frame = tuple(one.frames[0].tolist())
        regions = model.layout.regions(one)
        yield Sight(model, regions[0], embeddings_of(one), layer(regions)[0].numpy(), blocks, frame)


def sights_of(
    model: Model, pictures: Sequence[Picture], embedder: Embedder, cached: bool = True
) -> Iterator[Sight]:
    """How the model sees each picture. Raises `UnreadablePicture`."""
    batches = encoded_batches(pictures, embedder, embedder.encoder.has_regions, cached, model.tiles)
    singly = (batch.take([row]) for batch in batches for row in range(len(batch)))
    for picture, one in zip(pictures, singly, strict=True):
        yield from sights(
            model, one.whole if not model.has_regions and is_thumbnail(picture) else one
        )


def encoded_batches(
    pictures: Sequence[Picture], embedder: Embedder, regions: bool, cached: bool, tiles: int
) -> Iterator[Encoded]:
    """The pictures as the encoder gives them. Without `cached`, nothing is written to disk."""
    if cached:
        yield from (
            embedder.regions(pictures, tiles=tiles)
            if regions
            else [Encoded(embedder.pictures(pictures))]
        )
        return
    for start in range(0, len(pictures), PICTURES_AT_ONCE):
        batch = pictures[start : start + PICTURES_AT_ONCE]
        if regions:
            yield embedder.encoder.encode_regions(batch, tiles)
        else:  # Rounded as the cache rounds them, so that a picture gets one answer either way.
            yield Encoded(embedder.encoder.encode_images(batch).astype(np.float16))


@dataclass(frozen=True)
class Evidence:
    """One concept's `contribution`: its `weight` times its `score`, less the training mean.

    `presence` is the chance that what the concept's name says is visible, or None if it has no name
    to look for. `seen` is None as well where the check cannot tell. `box` is where the score comes
    from, as left, top, right and bottom shares, or None for the whole picture.
    """

    index: int
    concept: Concept
    score: float
    weight: float
    contribution: float
    presence: float | None = None
    seen: bool | None = None
    box: tuple[float, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self.concept, name) for name in _CONCEPT_FIELDS.split()} | vars(
            self
        )
        del fields["concept"]
        return {name: list(own) if isinstance(own, tuple) else own for name, own in fields.items()}


@dataclass(frozen=True)
class Explanation:
    """Why a picture has a class. `evidence` is every term of the logit but the bias, largest first.

    The other lists are views of it, and `static` and `dynamic` are cut to `top_k`. With `versus`,
    the weights, the bias and the logit are the class's less that one's. `also_shows` is another
    class for which there is strong evidence in another place. Where a picture may have several
    classes, `also_found` explains each further one that it has, the likeliest first.
    """

    class_index: int
    class_name: str
    probability: float
    top_classes: tuple[tuple[str, float], ...]
    evidence: tuple[Evidence, ...]
    bias: float
    logit: float
    out_of_scope: bool
    needs_review: bool
    untested: bool
    top_k: int
    versus: str | None = None
    also_shows: str | None = None
    also_found: tuple["Explanation", ...] = ()

    @property
    def found(self) -> tuple["Explanation", ...]:
        """An explanation for each class of the answer. There is none if it is out of scope."""
        return () if self.out_of_scope else (replace(self, also_found=()), *self.also_found)

    @property
    def class_names(self) -> list[str]:
        return [why.class_name for why in self.found]

    @property
    def static(self) -> tuple[Evidence, ...]:
        return self._leading(dynamic=False)

    @property
    def dynamic(self) -> tuple[Evidence, ...]:
        return self._leading(dynamic=True)

    @property
    def reasons(self) -> tuple[Evidence, ...]:
        """What counts for the class in `static` and `dynamic`, the largest first."""
        listed = self.static + self.dynamic
        return tuple(term for term in self.evidence if term.contribution > 0 and term in listed)

    @property
    def against(self) -> tuple[Evidence, ...]:
        return tuple(term for term in self.evidence if term.contribution < 0)

    @property
    def absent(self) -> tuple[Evidence, ...]:
        """Concepts that count against the class, and help it by scoring low."""
        return tuple(filter(self._is_absence, self.evidence))

    @property
    def remainder(self) -> float:
        """What `logit` has beyond `static`, `dynamic` and `bias`."""
        listed = self.static + self.dynamic
        return sum(term.contribution for term in self.evidence if term not in listed)

    @property
    def seen_share(self) -> float:
        """The part of all evidence in favour that was seen."""
        in_favour = [term for term in self.evidence if term.contribution > 0]
        seen = sum(term.contribution for term in in_favour if term.seen and term.score > 0)
        return seen / max(sum(term.contribution for term in in_favour), 1e-12)

    def to_dict(self) -> dict[str, Any]:
        """The explanation as JSON holds it. A picture that is out of scope has no class."""
        fields = vars(self) | {
            "remainder": self.remainder,
            "seen_share": self.seen_share,
            "top_classes": list(map(list, self.top_classes)),
            "class_names": self.class_names,
            "nearest_class": self.top_classes[0][0],
        }
        for name in ("evidence", "static", "dynamic", "absent", "against", "reasons", "also_found"):
            fields[name] = [part.to_dict() for part in getattr(self, name)]
        if self.out_of_scope:
            fields |= dict.fromkeys(("class_index", "class_name", "probability"))
        return fields

    def _is_absence(self, evidence: Evidence) -> bool:
        """Whether it helps by scoring low. In a comparison, that is a reason like any."""
        return evidence.weight < 0 and evidence.score < 0 and self.versus is None

    def _leading(self, dynamic: bool) -> tuple[Evidence, ...]:
        own = (term for term in self.evidence if term.concept.is_dynamic == dynamic)
        return tuple(term for term in own if not self._is_absence(term))[: self.top_k]


def explain(
    sight: Sight,
    top_k: int = 5,
    label: int | None = None,
    versus: int | None = None,
    what_if: Mapping[int, float | bool] | None = None,
    opinion: Opinion | None = None,
) -> Explanation:
    """The explanation of the predicted class, unless `label` is another.

    `what_if` gives concepts a centred score, or says by True or False whether they are there.
    """
    model, head, bank = sight.model, sight.model.head, sight.model.bank
    scores, told = sight.scores - head.score_means, {}
    for index, value in (what_if or {}).items():
        if not isinstance(value, bool | np.bool_):
            scores[index] = value
        elif levels := bank[index].levels:
            scores[index], told[index] = levels[bool(value)] - head.score_means[index], float(value)
        else:
            raise HybridCBMError(
                f"This model has seen no picture with or without {bank[index].text!r}. "
                "Give the concept a score in place of true or false."
            )

    logits = head.weights @ scores + head.bias
    chances, is_found = model.chances(logits), model.found(logits)
    ranked = np.argsort(-logits, kind="stable")[: max(5, is_found.sum())].tolist()
    further = [other for other in ranked[1:] if is_found[other] and label is None]
    label = ranked[0] if label is None else label
    weights, bias, total = (
        part[label] - (0 if versus is None else part[versus])
        for part in (head.weights, head.bias, logits)
    )
    contributions = weights.astype(float) * scores
    order = sorted(np.flatnonzero(weights).tolist(), key=lambda index: -abs(contributions[index]))

    presence = sight.concept_presence(order)
    if opinion:
        asked = [i for i in order if i in presence and weights[i] > 0 and scores[i] > 0][:LISTED]
        before = np.array([presence[index] for index in asked])
        after = with_opinion(before, bank.take(asked).texts, opinion)
        presence |= zip(asked, after.tolist(), strict=True)

    def evidence(index: int) -> Evidence:
        terms = float(scores[index]), float(weights[index]), float(contributions[index])
        chance, box = told.get(index, presence.get(index)), sight.box(index)
        return Evidence(index, bank[index], *terms, chance, is_seen(chance), box)

    names = model.data.class_names
    is_out, needs_review = (flags.item() for flags in model.judged(sight.embedding, logits[None]))
    return Explanation(
        class_index=label,
        class_name=names[label],
        probability=float(chances[label]),
        top_classes=tuple((names[index], float(chances[index])) for index in ranked),
        evidence=tuple(map(evidence, order)),
        bias=float(bias),
        logit=float(total),
        out_of_scope=is_out,
        needs_review=needs_review,
        untested=model.is_untested,
        top_k=top_k,
        versus=None if versus is None else names[versus],
        also_shows=None if is_out else _second_subject(sight, ranked[0]),
        also_found=tuple(explain(sight, top_k, other, None, what_if, opinion) for other in further),
    )


def with_opinion(chances: np.ndarray, texts: Sequence[str], opinion: Opinion) -> np.ndarray:
    """One picture's chances, moved by the answers. Such models say yes too readily."""
    moves = {True: 0.5, False: -1.5, None: 0.0}
    return expit(logit(chances) + [moves[answer] for answer in opinion(texts)])


def decision_heat(sight: Sight, label: int, among: np.ndarray | bool = True) -> np.ndarray:
    """Where the evidence for a class lies: its concepts' maps, each times its weight."""
    weights = sight.model.head.weights[label]
    in_favour = np.flatnonzero((weights > 0) & among).tolist()
    return sum((weights[index] * sight.heat(index) for index in in_favour), 0 * sight.heat(0))


def _second_subject(sight: Sight, label: int) -> str | None:
    """Another class whose parts are strongly there too, and in another place."""
    model = sight.model
    is_part = model.bank.where(lambda concept: concept.is_dynamic and concept.levels)
    if model.data.is_multi_label or not (model.has_regions and is_part.any()):
        return None
    # A class's strength is how far its parts get from their usual absence to their usual presence.
    absent, present = np.array([model.bank[index].levels for index in np.flatnonzero(is_part)]).T
    weights = model.head.weights[:, is_part].clip(min=0)
    strength = (
        weights @ (sight.scores[is_part] - absent) / (weights @ (present - absent)).clip(1e-9)
    )
    own, strength[label] = strength[label], -np.inf
    other = int(strength.argmax())
    if min(own, strength[other]) < 0.5:
        return None
    # Where either is strongest, the other must be nearly cold.
    maps = (decision_heat(sight, shown, is_part).ravel() for shown in (label, other))
    first, second = ((heat - heat.min()) / max(np.ptp(heat), 1e-9) for heat in maps)
    are_apart = max(first[second.argmax()], second[first.argmax()]) < 0.3
    return model.data.class_names[other] if are_apart else None


def crops(
    model: Model, index: int, encoder: Encoder | None, count: int = CROPS
) -> list[Image.Image]:
    """The concept's boxes, cut from the training pictures that show it most and can still be read.

    Each is from another group of copies. The `encoder` says what it cuts off a picture.
    """
    train, concept, found = model.data.splits["train"], model.bank[index], []
    is_own = np.isin(train.labels, concept.classes) | (concept.kind == "taught")
    has_file = np.array([file is not None for file in train.file_list], bool)
    pictures = train.take(np.flatnonzero(is_own & has_file)).sample(200)
    order = np.argsort(-model.fit.take([index]).scores(pictures)[:, 0], kind="stable")
    firsts = order[np.sort(np.unique(pictures.groups[order], return_index=True)[1])]
    for row in islice((row for row in firsts if original_file(pictures, row) is not None), count):
        with suppress(UnreadablePicture):
            picture = load_picture(pictures.file(row), max(AMPLE_SIDE, side_for(model.tiles)))
            (sight,) = sights(model, pictures.take(slice(row, row + 1)))
            box = replace(sight, frame=model.frame(encoder, picture.size)).box(index)
            found.append(cut(picture, box))
    return found


def cut(picture: Image.Image, box: Sequence[float] | None, side: int = PREVIEW_SIDE) -> Image.Image:
    """What is in the box, scaled so that its longer side has this length."""
    left, top, right, bottom = np.multiply(box or (0, 0, 1, 1), picture.size * 2).tolist()
    scale = side / max(right - left, bottom - top)
    size = max(1, round(scale * (right - left))), max(1, round(scale * (bottom - top)))
    return picture.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
