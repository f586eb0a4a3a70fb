"""The rivals of Table 2. To add one, write a function from a `Task` to a `Fitted`, and list it.

Each number is the one that the method's authors published, unless a comment says otherwise. Where
a setting is tuned, the search starts from it.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from hybridcbm.encoders.space import Phrases, unit
from hybridcbm.errors import HybridCBMError
from hybridcbm.language.classes import spelling
from hybridcbm.research import res_cbm
from hybridcbm.research.tuning import (
    FEWEST_STEPS_AN_EPOCH,
    Fitted,
    Merit,
    Readout,
    Task,
    best_checkpoint,
    search,
    train_epochs,
)
from hybridcbm.workbench.evaluation.nec import ElasticNet, standardised

# The most scores, of pictures by phrases, that Label-free CBM holds at once.
_SCORES_AT_ONCE = 8_000_000


def zero_shot(task: Task) -> Fitted:
    """The encoder alone, as in CLIP: the class whose prompt is nearest to the picture."""
    prompts = task.tensor(unit(task.data.class_vectors))
    return Fitted(lambda embeddings: 100 * F.normalize(embeddings) @ prompts.T)


def linear_probe(task: Task) -> Fitted:
    """L2 logistic regression, with the search for C in section B.1 of the paper's supplement."""
    train = task.data.splits["train"]
    # Centring leaves the optimum as it is, and L-BFGS finds it sooner.
    mean = train.vectors.mean(0, dtype=np.float32)

    @cache
    def probe(exponent: float) -> Fitted:
        model = LogisticRegression(C=10.0**exponent, max_iter=task.budget(1000))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(train.vectors - mean, train.labels)
        head = task.tensor(np.c_[model.coef_, model.intercept_ - model.coef_ @ mean])
        head = F.pad(head, (0, 0, task.class_count - len(head), 0))  # Two classes share one row.
        return Fitted(_linear(head[:, :-1], head[:, -1]), settings={"C": model.C})

    def merit(exponent: float) -> Merit:
        return task.merit(probe(exponent))

    peak = max(range(-6, 7, 2), key=merit)
    ends = [peak - 1.0, peak + 1.0]
    for _ in range(task.budget(8)):
        ends = [max(ends, key=merit), sum(ends) / 2]
    return probe(max(peak, ends[0], key=merit))


def random_concepts(task: Task) -> Fitted:
    """VLG-CBM's control: 512 random directions, under Label-free CBM's head."""
    bank = np.random.default_rng(task.seed).standard_normal((512, task.data.space.width))
    return _sparse_head(task, standardised(task.embeddings, task.tensor(bank)))


def pcbm(task: Task) -> Fitted:
    """Post-hoc CBM (Yuksekgonul, Wang and Zou): an elastic net on projections onto all phrases."""
    return _sparse_head(task, task.tensor(unit(task.candidates.vectors)), one_against_rest=True)


def pcbm_hybrid(task: Task, base: Fitted) -> Fitted:
    """PCBM-h: a frozen PCBM, plus a linear map that goes round its concepts."""
    base_logits = base.logits(task.embeddings)

    def train(rate: float, penalty: float) -> Fitted:
        weights = base_logits.new_zeros(task.class_count, task.data.space.width).requires_grad_()
        bias = base_logits.new_zeros(task.class_count).requires_grad_()

        def loss(rows: Tensor) -> Tensor:
            logits = base_logits[rows] + F.linear(task.embeddings[rows], weights, bias)
            return F.cross_entropy(logits, task.labels[rows]) + penalty * weights.square().mean()

        def checkpoint() -> Fitted:
            residual = _linear(weights.detach().clone(), bias.detach().clone())
            return Fitted(lambda embeddings: base.logits(embeddings) + residual(embeddings))

        run = train_epochs(task, [weights, bias], loss, rate, batch_size=64, epochs=20)
        return best_checkpoint(task, (checkpoint() for _ in run))

    return search(task, train, rate=(0.01, 10**0.5), penalty=(0.001, 100))


def label_free(task: Task) -> Fitted:
    """Label-free CBM (Oikarinen and others): five filters, a neuron a phrase, and a sparse head."""
    phrases = seen_phrases(task, distinct_phrases(task, task.candidates))
    neurons, fits = _learn_neurons(task, task.tensor(unit(phrases.vectors)))
    # Filter 5: a phrase's neuron must fit it on the validation pictures.
    return _sparse_head(task, standardised(task.embeddings, neurons[_passing(fits > 0.45)]))


def distinct_phrases(task: Task, phrases: Phrases) -> Phrases:
    """The phrases that pass filters 1 to 3: short, unlike any class name, and unlike each other."""
    articles = ("", "a ", "an ", "the ")
    names = {spelling(article + name) for name in task.data.class_names for article in articles}
    is_plain = [len(text) <= 30 and spelling(text) not in names for text in phrases.texts]
    likeness = (unit(phrases.vectors) @ unit(task.data.class_vectors).T).max(1)
    phrases = phrases.take(_passing((likeness < 0.85) & is_plain))
    # Of two that are alike, the one more like the rest stays.
    vectors, kept = unit(phrases.vectors), np.zeros(len(phrases), bool)
    for row in np.argsort(-vectors @ vectors.mean(0), kind="stable"):
        kept[row] = not (kept & (vectors @ vectors[row] >= 0.9)).any()
    return phrases.take(_passing(kept))


def seen_phrases(task: Task, phrases: Phrases) -> Phrases:
    """The phrases that pass filter 4: five training pictures are near them."""
    pictures = F.normalize(task.embeddings)
    blocks = task.tensor(unit(phrases.vectors)).split(_SCORES_AT_ONCE // len(pictures) + 1)
    count = min(5, len(pictures))
    top = torch.cat([(block @ pictures.T).topk(count).values.mean(1) for block in blocks])
    # The published 0.25 is for ViT-B/16. Other encoders rarely reach it, so a tenth at most go.
    return phrases.take(_passing(top >= top.quantile(0.1).clamp(max=0.25)))


def _passing(passes: np.ndarray | Tensor) -> list[int]:
    if not (rows := np.flatnonzero(passes.tolist()).tolist()):
        raise HybridCBMError("Label-free CBM's filters left none of the candidates.")
    return rows


def _learn_neurons(task: Task, phrases: Tensor) -> tuple[Tensor, Tensor]:
    """Each phrase's neuron, and how well it fits the phrase on the validation pictures."""

    def cos_cubed(embeddings: Tensor) -> Tensor:
        outputs, targets = (
            F.normalize((scores - scores.mean(0)) ** 3, dim=0)
            for scores in (embeddings @ neurons.T, F.normalize(embeddings) @ phrases.T)
        )
        return (outputs * targets).sum(0)

    # One encoder gives both features and targets, so the phrase itself is nearly the optimum.
    # That is why the fit is checked every 10 steps, and must gain 0.001.
    neurons = phrases.clone().requires_grad_()
    optimizer = torch.optim.Adam([neurons], 1e-3, fused=True)
    best, best_fits = phrases, cos_cubed(task.val_embeddings).detach()
    batches = len(task.labels) * len(phrases) // _SCORES_AT_ONCE + 1
    for step in range(1, task.budget(1000) + 1):
        optimizer.zero_grad()
        # Interleaved, so that every batch holds every class.
        (-cos_cubed(task.embeddings[step % batches :: batches]).mean()).backward()
        optimizer.step()
        if step % 10 == 0:
            fits = cos_cubed(task.val_embeddings).detach()
            if not fits.mean() > best_fits.mean() + 1e-3:
                break
            best, best_fits = neurons.detach().clone(), fits
    return best, best_fits


def labo(task: Task) -> Fitted:
    """LaBo (Yang and others): a submodular bank, and positive weights from a language prior.

    `beta` weighs how well the chosen phrases cover the candidates. The authors train for thousands
    of epochs at low rates, and we for at most 300 at higher ones.
    """
    per_class, published_scale, published_batch = 50, 100.0, 512
    choose = cache(partial(task.submodular, per_class))

    def train(rate: float, scale: float, beta: float = 1.0) -> Fitted:
        phrases = choose(beta)
        bank = task.tensor(phrases.vectors)  # Raw dot products: neither side is normalised.
        prior = task.tensor(phrases.membership(task.class_count)).requires_grad_()

        def loss(rows: Tensor) -> Tensor:
            logits = F.linear(task.embeddings[rows], scale * (prior.softmax(1) @ bank))
            return F.cross_entropy(logits, task.labels[rows])

        def checkpoint() -> Fitted:
            weights = scale * prior.detach().softmax(1)
            return Fitted(_linear(weights @ bank), _linear(bank), weights)

        # Folding a large bank costs more than a small batch does.
        batch = max(published_batch, min(len(bank) // 2, len(task.labels) // FEWEST_STEPS_AN_EPOCH))
        # At any scale and batch, an epoch should move the logits as far.
        rate *= published_scale / scale * batch / published_batch
        run = train_epochs(task, [prior], loss, rate, batch, epochs=300)
        return best_checkpoint(task, (checkpoint() for _ in run), patience=6)

    ladders = {"scale": (published_scale, 10), "rate": (10**-2.5, 10**0.5)}
    if task.problem.open_candidates.sum(1).max() > per_class:  # Otherwise every phrase is taken.
        ladders["beta"] = (1.0, 10)
    return search(task, train, **ladders)


def caption_cbm(task: Task) -> Fitted:
    """CaptionCBM: five static concepts a class, and the captions of five of its pictures."""
    if not (translator := task.pipeline.translator):
        raise HybridCBMError(
            "CaptionCBM needs a translator for this encoder: "
            "make one with `hybridcbm translator`, and give --translator."
        )
    captions = set(translator.translate(task.data.splits["train"].few_shot(5, task.seed).vectors))
    known = task.candidates.plus(translator._memory)
    bank = task.submodular(5)
    bank = bank.plus(known.take([row for row, text in enumerate(known.texts) if text in captions]))
    if new := sorted(captions - set(bank.texts)):
        bank = bank.plus(Phrases.open_to_all(new, task.pipeline.embedder.phrases(new)))
    return _sparse_head(task, task.tensor(unit(bank.vectors)), l1_share=1)


def _sparse_head(
    task: Task, bank: Tensor, l1_share: float = 0.99, one_against_rest: bool = False
) -> Fitted:
    """An elastic net on the bank, whose strength is halved until validation stops gaining."""
    net = ElasticNet(task.embeddings, task.labels, bank, l1_share, one_against_rest)
    fits = (
        Fitted(net.readout(weights), _linear(bank), weights[:, :-1], {"strength": strength})
        for strength, weights in net.path(2, task.budget(150))
    )
    return best_checkpoint(task, fits, patience=3)


def _linear(weights: Tensor, bias: Tensor | None = None) -> Readout:
    return partial(F.linear, weight=weights, bias=bias)


class Method(NamedTuple):
    """A rival. One that is not `seeded` draws nothing at random, so one fit serves every seed.

    If it `builds_on` another, `fit` also gets that one's `Fitted`, as `base`.
    """

    title: str
    fit: Callable[..., Fitted]
    interpretable: bool = False
    seeded: bool = True
    builds_on: str | None = None


METHODS = {
    "zero-shot": Method("Zero-shot", zero_shot, seeded=False),
    "probe": Method("Linear probe", linear_probe, seeded=False),
    "random": Method("Random concepts", random_concepts),
    "pcbm": Method("PCBM", pcbm, interpretable=True, seeded=False),
    "pcbm-h": Method("PCBM-h", pcbm_hybrid, builds_on="pcbm"),
    "label-free": Method("Label-free CBM", label_free, interpretable=True, seeded=False),
    "labo": Method("LaBo", labo, interpretable=True),
    "residual": Method("ResCBM before discovery", res_cbm.with_residuals),
    "res-cbm": Method("ResCBM", res_cbm.with_discovery, interpretable=True, builds_on="residual"),
    "caption": Method("CaptionCBM", caption_cbm, interpretable=True),
}
