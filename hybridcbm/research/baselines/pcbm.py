"""Post-hoc CBM (Yuksekgonul, Wang and Zou): an elastic net on raw projections onto phrases."""

from hybridcbm.records import unit
from hybridcbm.research.baselines.banks import all_candidates
from hybridcbm.research.baselines.elastic import elastic_head
from hybridcbm.research.baselines.interface import Fitted, Task


def fit(task: Task) -> Fitted:
    bank = all_candidates(task)
    return elastic_head(task, bank.texts, task.tensor(unit(bank.vectors)), one_against_rest=True)
