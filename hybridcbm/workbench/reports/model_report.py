from hybridcbm.workbench.reporting import write_model_report  # noqa: F401  FORWARD
