import gc
import weakref
from dataclasses import replace

from hybridcbm.ui import figures


def test_a_model_is_freed_after_its_mistakes_were_shown(model):
    shown = replace(model)
    assert figures.held_out(shown) is figures.held_out(shown) is not None
    kept = weakref.ref(shown)
    del shown
    gc.collect()
    assert kept() is None
