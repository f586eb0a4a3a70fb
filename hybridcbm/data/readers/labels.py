from hybridcbm.data.readers.listing import is_placeholder as says_unlabelled  # noqa: F401  FORWARD
