from hybridcbm.workbench.reporting import data_url  # noqa: F401  FORWARD
