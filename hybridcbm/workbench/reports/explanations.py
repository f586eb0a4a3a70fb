from hybridcbm.workbench.reporting import explanation_rows as rows  # noqa: F401  FORWARD
