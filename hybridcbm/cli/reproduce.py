"""`hybridcbm reproduce`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hybridcbm.cli.data import (
    is_model,
    is_stored,
    open_model,
    pipeline_to_train,
    read_data,
    reporting_to,
)
from hybridcbm.cli.flags.reproducing import DEFAULT_DATA, EXPERIMENTS, PICTURE_JUDGE, TEXT_JUDGE
from hybridcbm.config import Config
from hybridcbm.data.datasets.catalogue import named_set, paper_settings
from hybridcbm.errors import HybridCBMError
from hybridcbm.method.decisions import Decisions
from hybridcbm.published_settings import CONCEPTS_A_CLASS, SHOTS
from hybridcbm.research.baselines.registry import METHODS
from hybridcbm.research.experiments.plan import Plan
from hybridcbm.research.experiments.registry import run_experiment
from hybridcbm.research.results import ResultStore
from hybridcbm.research.runner import Runner
from hybridcbm.research.study_data import StudyData, with_both_splits
from hybridcbm.research.tables import plain
from hybridcbm.runtime.files import require_writable
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.workbench.evaluation.judges import picture_judge, text_judge

# What a run covers where no flag says. With no ratios, each experiment takes the paper's.
_FULL: dict[str, Any] = {"seeds": 3, "shots": SHOTS, "ratios": (), "sizes": CONCEPTS_A_CLASS}
_QUICK: dict[str, Any] = {"seeds": 1, "shots": (2, None), "ratios": (0.0, 0.5), "sizes": (10,)}


class _Source(NamedTuple):
    """One `--data`, or one `--dataset`, which is then `named`."""

    title: str
    data: Sequence[str]
    named: str | None = None


def run(arguments: Namespace) -> None:
    sources, plan = _sources(arguments), _with_judges(_plan(arguments), arguments)
    require_writable(plan.out)
    store = ResultStore(plan.out)
    with closing(ProgressBars()) as progress:
        runners = [
            Runner(
                _study_data(source, arguments, Runtime(progress)), store, arguments.quick, progress
            )
            for source in sources
        ]
        plan = replace(
            plan, runners=runners, solvers=plan.solvers or [runners[0].study.config.solver]
        )
        for name in dict.fromkeys(arguments.experiments or EXPERIMENTS):
            print(f"Wrote {run_experiment(name, plan)}")
    if store.failures:
        title, cause = next(iter(store.failures.items()))
        raise HybridCBMError(
            f"Fits that failed: {len(store.failures)}. The first was {title}: {cause}. "
            "The tables hold the rest, and the same command tries these again."
        )


def _study_data(source: _Source, arguments: Namespace, runtime: Runtime) -> StudyData:
    config = Config(**paper_settings(source.named)) if arguments.preset else Config()
    config = replace(config, regions=False)  # The paper's methods all see a picture as one vector.
    if not source.named and is_stored(source.data):
        model, pipeline = open_model(source.data[0], arguments, runtime)
        data = model.data.without_files()  # Its pictures may have moved or changed since.
        decisions = model.decisions
    else:
        arguments = Namespace(
            **vars(arguments) | {"encoder_mode": arguments.encoder_mode or "exact"}
        )
        dataset = read_data(source.data, arguments, config, source.named)
        pipeline = pipeline_to_train(dataset, arguments, runtime)
        # Concepts that are taught from labels are looked for in regions.
        encoding = replace(config, regions=arguments.concept_labels is not None)
        data, decisions = reporting_to(arguments.out, dataset, pipeline).prepare(dataset, encoding)
    data = with_both_splits(data, source.title, config.seed)
    taught = Decisions(lessons=decisions.lessons, examples=decisions.examples)
    return StudyData(
        source.title, data, pipeline.translator, lambda: pipeline.embedder, config, taught
    )


def _sources(arguments: Namespace) -> list[_Source]:
    """With short titles for the tables, unless two data sets would share one."""
    named = [_Source(name, folder, name) for name, *folder in arguments.dataset or ()]
    for source in named:
        named_set(source.title)
    own = arguments.data or ([] if named else [[DEFAULT_DATA]])
    for data in own:
        if len(data) > 1 and any(map(is_model, data)):
            raise HybridCBMError(f"--data {' '.join(data)}: give each data set its own --data.")
    if arguments.concept_labels and (len(named) + len(own) > 1 or any(map(is_stored, own))):
        raise HybridCBMError(
            "--concept-labels goes with the pictures of one data set. For several, train a model "
            "on each with its table, and give the models as --data."
        )
    titles = [Path(data[0]).absolute().name for data in own]
    return named + [
        _Source(title if titles.count(title) == 1 else data[0], data)
        for title, data in zip(titles, own, strict=True)
    ]


def _plan(arguments: Namespace) -> Plan:
    usual = _QUICK if arguments.quick else _FULL
    if unknown := [name for name in arguments.methods or () if name not in METHODS]:
        raise HybridCBMError(f"--methods: {unknown[0]!r} is not one of {', '.join(METHODS)}.")
    shots = arguments.shots or usual["shots"]
    return Plan(
        runners=(),
        out=arguments.out,
        seeds=range(arguments.seeds or usual["seeds"]),
        solvers=list(dict.fromkeys(arguments.solver or ())),
        methods=arguments.methods or list(METHODS),
        shots=sorted(set(shots), key=lambda count: (count is None, count)),
        ratios=sorted(set(arguments.ratios or usual["ratios"])),
        sizes=usual["sizes"],
        judged_classes=arguments.judged_classes,
    )


def _with_judges(plan: Plan, arguments: Namespace) -> Plan:
    """The default judges are local models, so they stay out of quick runs, and off a server."""
    server, text, picture = arguments.server, arguments.text_judge, arguments.picture_judge
    if server and not (text or picture):
        raise HybridCBMError("--server needs --text-judge or --picture-judge: a model that it has.")
    if not (server or arguments.quick):
        text, picture = text or TEXT_JUDGE, picture or PICTURE_JUDGE
    about = (
        f"Text judge: {text or 'none'}. Picture judge: {picture or 'none'}. "
        f"Classes judged: {plan.judged_classes or 'all'}."
    )
    return replace(
        plan,
        text_judge=text_judge(text, server) if text else None,
        picture_judge=picture_judge(picture, server) if picture else None,
        judges=plain(about),
    )
