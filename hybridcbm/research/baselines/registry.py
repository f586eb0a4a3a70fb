"""The rivals. To add one, write a `fit(task) -> Fitted` and list it here."""

from hybridcbm.research.baselines import (
    caption_cbm,
    controls,
    label_free,
    labo,
    linear_probe,
    pcbm,
    res_cbm,
)
from hybridcbm.research.baselines.interface import Method

METHODS = {
    "zero-shot": Method("Zero-shot", controls.zero_shot, interpretable=False, seeded=False),
    "probe": Method(
        "Linear probe", linear_probe.fit, interpretable=False, seeded=False, before_projection=True
    ),
    "random": Method("Random concepts", controls.random_concepts, interpretable=False),
    "pcbm": Method("PCBM", pcbm.fit, interpretable=True, seeded=False),
    "pcbm-h": Method("PCBM-h", pcbm.fit_hybrid, interpretable=False, builds_on="pcbm"),
    "label-free": Method("Label-free CBM", label_free.fit, interpretable=True, seeded=False),
    "labo": Method("LaBo", labo.fit, interpretable=True),
    "residual": Method(
        "ResCBM before discovery", res_cbm.fit_residual, interpretable=False, tuned_once=True
    ),
    "res-cbm": Method("ResCBM", res_cbm.fit, interpretable=True, builds_on="residual"),
    "caption": Method("CaptionCBM", caption_cbm.fit, interpretable=True),
}
