"""`hybridcbm reproduce`."""

import math
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hybridcbm.cli.data import (
    is_model,
    is_stored,
    open_model,
    pipeline_to_train,
    read_data,
    reporting_to,
)
from hybridcbm.cli.reproduce_flags import DEFAULT_DATA, EXPERIMENTS, PICTURE_JUDGE, TEXT_JUDGE
from hybridcbm.config import Config
from hybridcbm.data.catalogue import named_set, paper_settings
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.llm import language_model
from hybridcbm.method.decisions import Decisions
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.experiments import Plan, run_experiment
from hybridcbm.research.study import ResultStore, Study
from hybridcbm.runtime.files import require_writable
from hybridcbm.runtime.processes import Runtime
from hybridcbm.runtime.progress import ProgressBars
from hybridcbm.workbench.evaluation.judges import checker


class _Source(NamedTuple):
    """One `--data`, or one `--dataset`, which is then `named`."""

    title: str
    data: Sequence[str]
    named: str | None = None


def run(arguments: Namespace) -> None:
    sources, quick, server = _sources(arguments), arguments.quick, arguments.server
    if unknown := [name for name in arguments.methods or () if name not in METHODS]:
        raise HybridCBMError(f"--methods: {unknown[0]!r} is not one of {', '.join(METHODS)}.")
    text, picture = arguments.text_judge, arguments.picture_judge
    if server and not (text or picture):
        raise HybridCBMError("--server needs --text-judge or --picture-judge: a model that it has.")
    if not (server or quick):  # The default judges are local models, and slow.
        text, picture = text or TEXT_JUDGE, picture or PICTURE_JUDGE
    text_judge = language_model(text, server) if text else None
    picture_judge = checker(picture, server) if picture else None
    shots = arguments.shots or ((2, None) if quick else (1, 2, 4, 8, 16, None))
    require_writable(arguments.out)
    store = ResultStore(arguments.out)
    with closing(ProgressBars()) as progress:
        studies = [_study(source, arguments, Runtime(progress), store) for source in sources]
        plan = Plan(
            studies,
            solvers=list(dict.fromkeys(arguments.solver or [studies[0].config.solver])),
            seeds=arguments.seeds or (1 if quick else 3),
            methods=arguments.methods or list(METHODS),
            shots=sorted(set(shots), key=lambda count: count or math.inf),
            ratios=sorted(set(arguments.ratios or ((0, 0.5) if quick else ()))),
            sizes=(10,) if quick else (5, 10, 15, 20),
            text_judge=text_judge,
            picture_judge=picture_judge,
            judged_classes=arguments.judged_classes,
            judges=f"Text judge: {text or 'none'}. Picture judge: {picture or 'none'}. "
            f"Classes judged: {arguments.judged_classes or 'all'}.",
        )
        for name in dict.fromkeys(arguments.experiments or EXPERIMENTS):
            print(f"Wrote {run_experiment(name, plan, arguments.out)}")
    if store.failures:
        title, cause = next(iter(store.failures.items()))
        raise HybridCBMError(
            f"Fits that failed: {len(store.failures)}. The first was {title}: {cause}. "
            "The tables hold the rest, and the same command tries these again."
        )


def _study(source: _Source, arguments: Namespace, runtime: Runtime, store: ResultStore) -> Study:
    # The paper's methods all see a picture as one vector.
    config = Config(regions=False, **paper_settings(source.named) if arguments.preset else {})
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
    taught = Decisions(lessons=decisions.lessons, examples=decisions.examples)
    return Study(source.title, data, pipeline, store, config, taught, arguments.quick)


def _sources(arguments: Namespace) -> list[_Source]:
    """The data sets, with short titles for the tables unless two would share one."""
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
