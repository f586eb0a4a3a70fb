"""`hybridcbm reproduce`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from hybridcbm.backbones import load_backbone
from hybridcbm.cli.data import Encoders, is_model, load_data, report_skipped
from hybridcbm.cli.reproduce_flags import DEFAULT_DATA, EXPERIMENTS, PICTURE_JUDGE, TEXT_JUDGE
from hybridcbm.config import Config
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedder
from hybridcbm.judging.judges import picture_judge, text_judge
from hybridcbm.progress import ProgressBars
from hybridcbm.research import labels
from hybridcbm.research.baselines import METHODS
from hybridcbm.research.cells import Store
from hybridcbm.research.experiments import Plan, run_experiment
from hybridcbm.research.lab import Lab
from hybridcbm.research.subject import Subject
from hybridcbm.research.tables import plain
from hybridcbm.storage import require_writable

_SEEDS = 3
_QUICK_SHOTS, _QUICK_RATIOS, _QUICK_SIZES = (2, None), (0.0, 0.5), (10,)


def run(arguments: Namespace) -> None:
    sources = arguments.data or [[DEFAULT_DATA]]
    names, plan = _names(sources), _with_judges(_plan(arguments), arguments)
    require_writable(plan.out)
    store = Store(plan.out)
    with closing(ProgressBars()) as progress:
        encoders = cache(lambda name: Embedder(load_backbone(name), progress=progress))
        labs = [
            Lab(_subject(name, source, arguments, encoders), store, arguments.quick, progress)
            for name, source in zip(names, sources, strict=True)
        ]
        plan = replace(plan, labs=labs, solvers=plan.solvers or [labs[0].subject.config.solver])
        for name in dict.fromkeys(arguments.experiments or EXPERIMENTS):
            print(f"Wrote {run_experiment(name, plan)}")
    if store.failures:
        title, cause = next(iter(store.failures.items()))
        raise HybridCBMError(
            f"Cells that failed: {len(store.failures)}. The first was {title}: {cause}. "
            "The tables hold the rest, and the same command tries these again."
        )


def _subject(name: str, source: Sequence[str], arguments: Namespace, encoders: Encoders) -> Subject:
    config = Config()
    loaded = load_data(source, arguments, config, encoders)
    report_skipped(loaded.prepared.skipped, arguments.out)
    data, pictures = loaded.prepared.data, loaded.prepared.pictures
    if len(data.splits["val"]) == 0:
        raise HybridCBMError(
            f"{source[0]} has no validation pictures, and the rivals tune on them."
        )
    return Subject(name, data, loaded.translator, loaded.embedder, pictures or None, config)


def _names(sources: Sequence[Sequence[str]]) -> list[str]:
    """Short names for the tables, unless two data sets would share one."""
    for source in sources:
        if len(source) > 1 and any(map(is_model, source)):
            raise HybridCBMError(f"--data {' '.join(source)}: give each data set its own --data.")
    names = [Path(source[0]).absolute().name for source in sources]
    pairs = zip(names, sources, strict=True)
    return [name if names.count(name) == 1 else source[0] for name, source in pairs]


def _plan(arguments: Namespace) -> Plan:
    quick = arguments.quick
    if unknown := [name for name in arguments.methods or () if name not in METHODS]:
        raise HybridCBMError(f"--methods: {unknown[0]!r} is not one of {', '.join(METHODS)}.")
    shots = arguments.shots or (_QUICK_SHOTS if quick else labels.SHOTS)
    return Plan(
        labs=(),
        out=arguments.out,
        seeds=range(arguments.seeds or (1 if quick else _SEEDS)),
        solvers=list(dict.fromkeys(arguments.solver or ())),
        methods=arguments.methods or list(METHODS),
        shots=sorted(set(shots), key=lambda count: (count is None, count)),
        ratios=sorted(set(arguments.ratios or (_QUICK_RATIOS if quick else ()))),
        sizes=_QUICK_SIZES if quick else labels.SIZES,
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
