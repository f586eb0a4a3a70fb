"""One resumable training loop for any number of processes.

Every process draws the same global batches and takes its own rows of each, so the result does
not depend on how many there are.
"""

import logging
import math
import time
from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.formats import Format
from hybridcbm.runtime.processes import Processes, Runtime

log = logging.getLogger(__name__)
RESUME = Format("HybridCBM resume state", "resume.json", 1, ("resume",))
_SECONDS_BETWEEN_SAVES = 2.0
_CUT, _MOST_CUTS = 0.25, 2


class Task(torch.nn.Module):
    """What the loop trains. All trainable terms are inside `forward`, where DDP can see them."""

    stage: str
    advice_on_nan: str
    clip_norm: float | None = None
    steps_between_checks = 1
    patience: int | None = None
    """After this many steps with no better score the rates are cut, and in the end it stops."""

    @abstractmethod
    def forward(self, rows: np.ndarray, step: int) -> Tensor:
        """The mean loss over these training rows."""

    @abstractmethod
    def optimizer(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def validate(self) -> float:
        """A held-out score, taken after each epoch. Higher is better; NaN means unmeasured."""

    def after_step(self) -> None:
        """Bring the parameters back within their bounds."""

    def rate_factor(self, done: float) -> float:
        """The factor on the learning rates when this share of the steps is done."""
        return 1.0

    def batches(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        """One epoch's shuffled rows, cut into global batches."""
        return [rows[start : start + size] for start in range(0, len(rows), size)]


@dataclass(frozen=True)
class Run:
    """How long to train. Only a run with the same `key`, of its data and settings, is resumed."""

    examples: int
    batch_size: int
    epochs: int
    seed: int
    key: str


@dataclass
class _State:
    step: int = 0
    best_score: float | None = None
    waiting_since: int = 0
    cuts: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)


def train(task: Task, run: Run, runtime: Runtime) -> None:
    """Train `task`, already on its device, and leave it at its best validation score."""
    processes, progress, optimizer = runtime.processes, runtime.progress, task.optimizer()
    rates = [group["lr"] for group in optimizer.param_groups]
    state = _restore(task, optimizer, run.key, runtime)
    accelerator = processes.accelerator
    wrapped, stepper = accelerator.prepare(task, optimizer) if accelerator else (task, optimizer)
    per_epoch = math.ceil(run.examples / run.batch_size)
    per_check = per_epoch * math.ceil(task.steps_between_checks / per_epoch)
    total, seen = per_epoch * run.epochs, 0
    next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES

    for epoch in range(state.step // per_epoch, run.epochs):
        if state.cuts > _MOST_CUTS:
            log.info(
                "%s: stopped after %d steps, as validation no longer gained.",
                task.stage,
                state.step,
            )
            break
        order = np.random.default_rng([run.seed, epoch]).permutation(run.examples)
        for batch in task.batches(order, run.batch_size)[state.step % per_epoch :]:
            progress(task.stage, state.step, total)
            rows = batch[processes.index :: processes.count]
            seen += len(rows)
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * _CUT**state.cuts * task.rate_factor(state.step / total)
            # DDP averages over processes. One with no rows must still take part, at no weight.
            weight = len(rows) * processes.count / len(batch)
            loss = wrapped(rows if len(rows) else batch[:1], state.step) * weight
            _descend(task, loss, stepper, processes)
            task.after_step()
            state.step += 1
            if state.step % per_check == 0 or state.step == total:
                _check(task, state, processes)
            if runtime.resume_dir and processes.is_main and time.monotonic() > next_save:
                started = time.monotonic()
                _save(task, optimizer, state, run.key, runtime.resume_dir)
                took = time.monotonic() - started
                next_save = time.monotonic() + max(_SECONDS_BETWEEN_SAVES, 50 * took)
    progress(task.stage, state.step, state.step)

    if processes.count > 1:
        for process, count in enumerate(processes.each(lambda: seen)):
            log.info("%s: process %d took %d examples.", task.stage, process, count)
    task.load_state_dict(state.best, strict=False)


def _descend(task: Task, loss: Tensor, optimizer: Any, processes: Processes) -> None:
    accelerator = processes.accelerator
    # All processes must agree to stop, or the others would wait for this one.
    shared = accelerator.reduce(loss.detach()) if accelerator else loss
    if not shared.isfinite():
        raise HybridCBMError("The training loss became NaN or infinite.", task.advice_on_nan)
    optimizer.zero_grad()
    if accelerator:
        accelerator.backward(loss)
    else:
        loss.backward()
    if task.clip_norm:
        clip = accelerator.clip_grad_norm_ if accelerator else torch.nn.utils.clip_grad_norm_
        clip(task.parameters(), task.clip_norm)
    optimizer.step()


def _check(task: Task, state: _State, processes: Processes) -> None:
    with torch.no_grad():
        score = processes.on_main(task.validate)  # All must stop at the same step.
    if math.isnan(score) or state.best_score is None or score > state.best_score:
        state.best_score = None if math.isnan(score) else score
        state.best = {name: value.detach().clone() for name, value in task.named_parameters()}
        state.waiting_since = state.step
    elif task.patience and state.step - state.waiting_since >= task.patience:
        state.waiting_since, state.cuts = state.step, state.cuts + 1


def _save(task: Task, optimizer: Any, state: _State, key: str, folder: Path) -> None:
    tensors = {f"best/{name}": value for name, value in state.best.items()}
    tensors |= {f"now/{name}": value for name, value in task.named_parameters()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
    arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items()}
    fields = {name: value for name, value in vars(state).items() if name != "best"} | {"key": key}
    RESUME.write(folder, fields, {"resume": arrays})


def _restore(task: Task, optimizer: Any, key: str, runtime: Runtime) -> _State:
    def read() -> tuple[_State, dict[str, np.ndarray]] | None:
        if not (runtime.resume_dir and RESUME.is_in(runtime.resume_dir)):
            return None
        with RESUME.read(runtime.resume_dir) as (fields, groups):
            if fields["key"] == key:
                waited = fields.get("waiting_since", fields["step"]), fields.get("cuts", 0)
                return _State(fields["step"], fields["best_score"], *waited), dict(groups["resume"])
        log.warning("%s holds a stopped run of other settings: starting anew.", runtime.resume_dir)
        return None

    if not (found := runtime.processes.on_main(read)):
        return _State()
    state, arrays = found
    parameters, saved = dict(task.named_parameters()), optimizer.state_dict()
    for path, array in arrays.items():
        (part, name), value = path.split("/", 1), torch.tensor(array)
        if part == "now":
            parameters[name].data.copy_(value)
        elif part == "best":
            state.best[name] = value
        else:
            index, moment = name.split("/")
            saved["state"].setdefault(int(index), {})[moment] = (
                value.squeeze() if moment == "step" else value
            )
    optimizer.load_state_dict(saved)
    log.info("Resuming from step %d.", state.step)
    return state
