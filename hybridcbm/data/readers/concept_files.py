from hybridcbm.data.candidates import read_concept_file  # noqa: F401  FORWARD
