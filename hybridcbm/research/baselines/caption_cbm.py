"""CaptionCBM: the paper's model with captions of training pictures for its dynamic concepts."""

from hybridcbm.config import Config
from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task


def fit(task: Task) -> Fitted:
    if task.translator is None:
        raise HybridCBMError(
            "CaptionCBM needs a translator for this encoder: "
            "make one with `hybridcbm translator`, and give --translator."
        )
    config = Config()  # Its concepts a class, and their ratio, are the paper's.
    sampled = task.data.splits["train"].few_shot(config.dynamic_per_class, task.seed)
    captions = set(task.translator.translate(sampled.vectors))
    known = task.data.candidates.plus(task.translator._memory)
    bank = task.submodular(config.static_per_class)
    bank = bank.plus(known.take([row for row, text in enumerate(known.texts) if text in captions]))
    if new := sorted(captions - set(bank.texts)):
        bank = bank.plus(Phrases.open_to_all(new, task.embed(new)))
    return elastic_head(task, bank.texts, task.tensor(unit(bank.vectors)), l1_share=1.0)
