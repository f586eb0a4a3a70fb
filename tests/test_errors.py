import pickle

from hybridcbm.errors import HybridCBMError


def test_an_error_keeps_its_advice_apart_also_in_another_process():
    error = pickle.loads(pickle.dumps(HybridCBMError("It is too small.", advice="Give --tiles.")))
    assert (error.message, error.advice) == ("It is too small.", "Give --tiles.")
    assert str(error) == "It is too small. Give --tiles."
    assert str(HybridCBMError("It is too small.")) == "It is too small."
