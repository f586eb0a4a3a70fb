from hybridcbm.data.embedding import with_regions_added  # noqa: F401  FORWARD
