import runpy

from helpers import ROOT


def test_dynamic_names_bring_back_the_colours_that_the_candidates_omit(tmp_path):
    """No step adds colour words: they must win among all that the translator remembers."""
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "discovery.py"))
    found, control = benchmark["share_found"](tmp_path, 5, "--no-check-names")
    assert found >= 0.5 and control <= 0.1
