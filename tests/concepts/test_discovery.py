import runpy

from helpers import ROOT


def test_dynamic_names_bring_back_the_colours_that_the_candidates_omit(tmp_path):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "discovery.py"))
    assert benchmark["share_found"](tmp_path, pictures=5) >= 0.8
