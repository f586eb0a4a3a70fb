"""What a run of `hybridcbm reproduce` covers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hybridcbm.method.data import SPLIT_NAMES, SPLITS
from hybridcbm.published_settings import CONCEPTS_A_CLASS, SHOTS
from hybridcbm.research.published_figures import Published
from hybridcbm.research.runner import Runner
from hybridcbm.research.tables import Table
from hybridcbm.research.values import Outcome, Value
from hybridcbm.workbench.evaluation.judges import PictureJudge, TextJudge


@dataclass(frozen=True, eq=False)
class Plan:
    """With no `ratios`, each experiment takes the paper's. `judges` names them for the reader."""

    runners: Sequence[Runner]
    out: Path
    seeds: Sequence[int]
    solvers: Sequence[str]
    methods: Sequence[str]
    shots: Sequence[int | None] = SHOTS
    ratios: Sequence[float] | None = None
    sizes: Sequence[int] = CONCEPTS_A_CLASS
    text_judge: TextJudge | None = None
    picture_judge: PictureJudge | None = None
    judges: str = ""
    judged_classes: int | None = None

    def ours(self, runner: Runner, **settings: Any) -> Outcome:
        """HybridCBM with these settings, over the seeds."""
        return Outcome.of(
            [runner.ours(runner.config(seed=seed, **settings)) for seed in self.seeds]
        )

    def rival(self, runner: Runner, name: str, shots: int | None = None) -> Outcome:
        return Outcome.of([runner.rival(name, seed, shots) for seed in self.seeds])

    def table(
        self,
        runners: Sequence[Runner],
        solver: str,
        values: Mapping[str, Mapping[str, Value]],
        paper: Published | None = None,
    ) -> Table:
        """One data set's table, or that of the mean over several."""
        studies = [runner.study for runner in runners]
        name = ", ".join(study.name for study in studies)
        encoders = ", ".join(dict.fromkeys(study.data.space.encoder for study in studies))
        about = [_about(runners[0])] if len(runners) == 1 else []
        about += [f"Seeds: {len(self.seeds)}."]
        if runners[0].quick:
            about += ["A quick run: no method is tuned or trained to its end."]
        name = name if len(runners) == 1 else f"Mean of {name}"
        return Table(name, solver, encoders, " ".join(about), values, paper)


def _about(runner: Runner) -> str:
    study, data = runner.study, runner.study.data
    counts = ", ".join(f"{len(data.splits[split])} {SPLIT_NAMES[split]}" for split in SPLITS)
    source = "given with the data"
    if data.suggested:
        source = f"from the bundled vocabulary for {len(data.suggested)} classes"
    copies = (
        f"{study.left_out} held-out pictures are left out, as copies or unconfirmed. "
        if study.left_out
        else ""
    )
    mode = "Embedded in the fast mode. " if data.space.mode == "fast" else ""
    return (
        f"{mode}{len(data.class_names)} classes. Pictures: {counts}; scored on the test ones. "
        f"{copies}{len(data.candidates)} candidates, {source}."
    )
