"""The rivals. To add one, write a `fit(task) -> Fitted` and list it here."""

from hybridcbm.research.baselines import (
    caption_cbm,
    controls,
    label_free,
    labo,
    linear_probe,
    pcbm,
    res_cbm,
    teacher,
)
from hybridcbm.research.baselines.interface import Method
from hybridcbm.research.headings import TEACHER

METHODS = {
    "zero-shot": Method("Zero-shot", controls.zero_shot, False, seeded=False),
    "probe": Method("Linear probe", linear_probe.fit, False, seeded=False, before_projection=True),
    "teacher": Method(TEACHER, teacher.fit, False),
    "random": Method("Random concepts", controls.random_concepts, False),
    "pcbm": Method("PCBM", pcbm.fit, True, seeded=False),
    "pcbm-h": Method("PCBM-h", pcbm.fit_hybrid, False, builds_on="pcbm"),
    "label-free": Method("Label-free CBM", label_free.fit, True, seeded=False),
    "labo": Method("LaBo", labo.fit, True),
    "residual": Method("ResCBM before discovery", res_cbm.fit_residual, False, tuned_once=True),
    "res-cbm": Method("ResCBM", res_cbm.fit, True, builds_on="residual"),
    "caption": Method("CaptionCBM", caption_cbm.fit, True),
}
