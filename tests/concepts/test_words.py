from hybridcbm.language.classes import words


def test_a_plural_matches_its_singular_and_nothing_else():
    assert words("Grey wolves, leaves and glasses") == words("gray wolf leaf and glass")
    assert words("bus") != words("bu")
