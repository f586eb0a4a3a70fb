"""What the Hub shows of a model. Its figures are measured as it is written."""

import numpy as np
from huggingface_hub import EvalResult, ModelCardData

from hybridcbm.budgets import LEADING_REASONS, LISTED_IN_A_REPORT
from hybridcbm.config import SHORT_NAMES
from hybridcbm.method.accuracy import NOT_MEASURED, accuracy_of
from hybridcbm.method.held_out import for_the_figure
from hybridcbm.method.trained import Model
from hybridcbm.method.wording import UNTESTED
from hybridcbm.runtime import hub
from hybridcbm.runtime.cards import card, plain, table
from hybridcbm.workbench.evaluation.reports import mistakes_report, names_report, reasons_report

_FIGURES = {
    "balanced_accuracy": ("Balanced accuracy", "{:.1f}%"),
    "calibration_error": ("Expected calibration error", "{:.1f}%"),
    "confirmed_reasons": ("Leading reasons that the encoder confirms in the picture", "{:.0f}%"),
    "nec": ("Non-zero weights a class", "{:.1f}"),
    "mean_fidelity": ("Mean fidelity of the learned concepts' names", "{:.2f}"),
    "names_only_accuracy": ("Accuracy with each learned concept replaced by its name", "{:.1f}%"),
}
_USE = """\
```sh
hybridcbm app --model {repo}
```

```python
import hybridcbm

model = hybridcbm.HybridCBM.from_pretrained("{repo}")
(why,) = model.explain("picture.jpg")
print(why.class_name, why.probability)
for evidence in why.reasons:
    print(evidence.concept.text, evidence.contribution, evidence.box)
```"""
_LIMITS = """\
- It answers with one of its classes whatever the picture, though it flags many unfamiliar ones.
- A concept's score is the encoder's likeness to it, and no proof that the thing is in the picture.
- The names of learned concepts are model-written and can be wrong. Fidelity is the correlation
  between a name's scores and its concept's. A doubtful name starts with "like".
- Pictures from another source may be classified less well. The encoder's biases carry over."""


def model_card(model: Model, repo: str, embeddings: bool) -> str:
    """`model` still has its embeddings, if it ever had. `embeddings` says whether they go too."""
    encoder, dynamic = model.data.space.encoder, int(model.bank.is_dynamic.sum())
    figures, results = _figures(model)
    is_repo = hub.is_repo(encoder) and encoder not in SHORT_NAMES
    metadata = ModelCardData(
        library_name="hybridcbm",
        pipeline_tag="image-classification",
        tags=["hybridcbm", "concept-bottleneck", "interpretability"],
        base_model=encoder if is_repo else None,
        model_name=repo.partition("/")[2],
        eval_results=results,
    )
    held = (
        "the embeddings, region features and labels of its pictures, so that it can be retrained"
        if embeddings and model.data.has_pictures
        else "no embeddings of single pictures, so it cannot be retrained"
    )
    return card(
        metadata,
        f"# {plain(repo)}",
        f"A HybridCBM image classifier, which shows its reasons. The frozen encoder "
        f"{plain(encoder)} scores a picture against {len(model.bank) - dynamic} phrases and "
        f"{dynamic} learned concepts, and a linear layer turns the scores into one of "
        f"{len(model.data.class_names)} classes.",
        f"This repository holds no pictures. It holds {held}.",
        "## Use",
        _USE.format(repo=repo),
        "## Figures",
        figures,
        "## Top concepts",
        _top_concepts(model),
        "## Limits",
        _LIMITS,
    )


def _figures(model: Model) -> tuple[str, list[EvalResult] | None]:
    if (accuracy := accuracy_of(model)) is None:
        return UNTESTED if model.is_untested else NOT_MEASURED, None
    text = " ".join(accuracy.lines)
    if model.data.has_pictures and (held_out := for_the_figure(model)):
        report = mistakes_report(model, held_out) | names_report(model, held_out)
        report |= reasons_report(model, held_out)
        rows = [
            (title, "not measured" if report[key] is None else shape.format(report[key]))
            for key, (title, shape) in _FIGURES.items()
        ]
        text += "\n\n" + table(("On the same pictures", ""), rows)
    result = EvalResult(
        task_type="image-classification",
        dataset_type="custom",
        dataset_name="its own held-out pictures",
        metric_type="accuracy",
        metric_value=round(accuracy.accuracy / 100, 4),
    )
    return text, [result]


def _top_concepts(model: Model) -> str:
    names, rows = model.data.class_names, []
    for name, weights in zip(names[:LISTED_IN_A_REPORT], model.head.weights, strict=False):
        best = [model.bank[at] for at in np.argsort(-weights)[:LEADING_REASONS] if weights[at] > 0]
        texts = (f"*{plain(each.text)}*" if each.is_dynamic else plain(each.text) for each in best)
        rows.append((plain(name), "; ".join(texts)))
    part = f" These are the first {len(rows)} classes." if len(rows) < len(names) else ""
    return f"Learned concepts are in italics.{part}\n\n{table(('Class', 'Largest weights'), rows)}"
