"""The rivals. To add one, write a `fit(task) -> Fitted` and list it here."""

from hybridcbm.research.baselines import (
    caption_cbm,
    label_free,
    labo,
    linear_probe,
    pcbm,
    pcbm_h,
    random_concepts,
    res_cbm,
    zero_shot,
)
from hybridcbm.research.baselines.interface import Bottleneck, Fitted, Method, Task

__all__ = ["METHODS", "Bottleneck", "Fitted", "Method", "Task"]

METHODS = {
    "zero-shot": Method("Zero-shot", zero_shot.fit, False, seeded=False),
    "probe": Method("Linear probe", linear_probe.fit, False, seeded=False, before_projection=True),
    "random": Method("Random concepts", random_concepts.fit, False),
    "pcbm": Method("PCBM", pcbm.fit, True, seeded=False),
    "pcbm-h": Method("PCBM-h", pcbm_h.fit, False, builds_on="pcbm"),
    "label-free": Method("Label-free CBM", label_free.fit, True, seeded=False),
    "labo": Method("LaBo", labo.fit, True),
    "residual": Method("ResCBM before discovery", res_cbm.fit_residual, False, tuned_once=True),
    "res-cbm": Method("ResCBM", res_cbm.fit, True, builds_on="residual"),
    "caption": Method("CaptionCBM", caption_cbm.fit, True),
}
