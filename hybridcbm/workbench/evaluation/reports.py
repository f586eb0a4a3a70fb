from hybridcbm.workbench.measuring import mistakes_report  # noqa: F401  FORWARD
