"""What a run of `hybridcbm reproduce` covers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybridcbm.judging.judges import PictureJudge, TextJudge
from hybridcbm.records import SPLIT_NAMES, SPLITS
from hybridcbm.research import labels
from hybridcbm.research.lab import Lab
from hybridcbm.research.published import Published
from hybridcbm.research.tables import Table
from hybridcbm.research.values import Outcome, Value


@dataclass(frozen=True, eq=False)
class Plan:
    """With no `ratios`, each experiment takes the paper's. `judges` names them for the reader."""

    labs: Sequence[Lab]
    out: Path
    seeds: Sequence[int]
    solvers: Sequence[str]
    methods: Sequence[str]
    shots: Sequence[int | None] = labels.SHOTS
    ratios: Sequence[float] | None = None
    sizes: Sequence[int] = labels.SIZES
    text_judge: TextJudge | None = None
    picture_judge: PictureJudge | None = None
    judges: str = ""
    judged_classes: int | None = None

    def ours(self, lab: Lab, **settings: Any) -> Outcome:
        return Outcome.of([lab.ours(lab.config(seed=seed, **settings)) for seed in self.seeds])

    def rival(self, lab: Lab, name: str, shots: int | None = None) -> Outcome:
        return Outcome.of([lab.rival(name, seed, shots) for seed in self.seeds])

    def table(
        self,
        labs: Sequence[Lab],
        solver: str,
        values: Mapping[str, Mapping[str, Value]],
        paper: Published | None = None,
    ) -> Table:
        """One data set's table, or that of the mean over several."""
        subjects = [lab.subject for lab in labs]
        name = ", ".join(subject.name for subject in subjects)
        encoders = ", ".join(dict.fromkeys(subject.data.space.encoder for subject in subjects))
        about = [_about(labs[0])] if len(labs) == 1 else []
        about += [f"Seeds: {len(self.seeds)}."]
        if labs[0].quick:
            about += ["A quick run: no method is tuned or trained to its end."]
        name = name if len(labs) == 1 else f"Mean of {name}"
        return Table(name, solver, encoders, " ".join(about), values, paper)


def _about(lab: Lab) -> str:
    subject, data = lab.subject, lab.subject.data
    counts = ", ".join(f"{len(data.splits[split])} {SPLIT_NAMES[split]}" for split in SPLITS)
    source = "given with the data"
    if data.suggested:
        source = f"from the bundled vocabulary for {len(data.suggested)} classes"
    return (
        f"{len(data.class_names)} classes. Pictures: {counts}; scored on the "
        f"{SPLIT_NAMES[subject.split]} ones. {len(data.candidates)} candidates, {source}."
    )
