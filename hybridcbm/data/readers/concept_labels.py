from hybridcbm.data.concept_labels import read_concept_labels  # noqa: F401  FORWARD
