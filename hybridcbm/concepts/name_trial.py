"""Trying names against one class's concepts, on two halves of its pictures."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcbm.concepts.phrases import phrase_probes
from hybridcbm.concepts.presence import PresenceCheck, directions
from hybridcbm.model.bank import Concept
from hybridcbm.model.data import Phrases
from hybridcbm.model.pictures import FeatureSet
from hybridcbm.model.problem import Problem
from hybridcbm.model.regions import Regions, tensor


@dataclass(frozen=True, eq=False)
class NameTrial:
    """Measures how well names fit the concepts of the class `label`.

    A concept's *maps* are its scores, pictures by places. A *half* is a mask of the pictures.
    """

    problem: Problem
    label: int
    _name_maps: dict[tuple[bool, Phrases], Tensor] = field(default_factory=dict)

    @cached_property
    def chooses(self) -> Tensor:
        """The half on which names are chosen: every other group of the class's, and of the rest."""
        pictures, is_own = self._study
        turns = np.zeros(len(pictures), int)
        for side in (is_own, ~is_own):
            turns[side] = np.unique(pictures.groups[side], return_inverse=True)[1]
        return torch.tensor(turns % 2 == 0)

    @property
    def can_check(self) -> bool:
        """Whether the other half has a picture of the class."""
        return bool(self._study[1][~self.chooses.numpy()].any())

    def maps(self, concept: Concept, probe: np.ndarray) -> Tensor:
        """A part's are brought to the blocks' grid, on which names are scored."""
        scores = self._regions.of(concept.view) @ tensor(probe)
        if concept.view != "patches":
            return scores
        fine, coarse = math.isqrt(scores.shape[1]), math.isqrt(self._regions.of("blocks").shape[1])
        return F.adaptive_avg_pool2d(scores.view(-1, fine, fine), coarse).flatten(1)

    def meaning(self, maps: Tensor) -> Tensor:
        """The mean of a part's regions in the choosing half, in the space that text shares."""
        return self._regions_showing(maps, self.chooses).mean(0)

    def fidelities(self, concept: Concept, maps: Tensor, names: Phrases, half: Tensor) -> Tensor:
        """Each name's correlation with the concept: over places, or else over whole pictures."""
        key = concept.view == "whole", names
        if key not in self._name_maps:
            self._name_maps[key] = self._maps_of(*key)
        own, theirs, axis = maps[half], self._name_maps[key][half], int(maps.shape[1] > 1)
        own, theirs = own - own.mean(axis, keepdim=True), theirs - theirs.mean(axis, keepdim=True)
        return F.normalize(own.flatten(), dim=0) @ F.normalize(theirs.flatten(0, 1), dim=0)

    def chances(self, maps: Tensor, names: Phrases, half: Tensor) -> Tensor:
        """That each name is seen where the part is."""
        assert self.problem.data.reference
        check = PresenceCheck(self.problem.data.reference, names.vectors)
        return check.in_blocks(check.margins(self._regions_showing(maps, half))).mean(0)

    @cached_property
    def _study(self) -> tuple[FeatureSet, np.ndarray]:
        pictures, is_own = self.problem.study_of(self.label)
        # Where a part lies can be asked only of the pictures that have it.
        return (
            (pictures.take(is_own), is_own[is_own])
            if self.problem.has_regions
            else (pictures, is_own)
        )

    @cached_property
    def _regions(self) -> Regions:
        return self._study[0].regions()

    def _maps_of(self, on_the_whole: bool, names: Phrases) -> Tensor:
        """Pictures by places by names."""
        if on_the_whole and self.problem.has_regions:
            return (
                self._regions.of("whole") @ directions(names.vectors, self.problem.data.reference).T
            )
        return (
            self._regions.of("whole" if on_the_whole else "blocks")
            @ phrase_probes(self.problem, names.vectors).T
        )

    def _regions_showing(self, maps: Tensor, half: Tensor) -> Tensor:
        """The best block in each of those pictures of the half that show the part most."""
        assert self.problem.data.projection
        peaks, places = maps[half].max(1)
        rows = peaks.topk(math.ceil(len(peaks) / 2)).indices
        blocks = self._regions.of("blocks")[half][rows, places[rows]]
        return self.problem.data.projection.restored_blocks(blocks)
