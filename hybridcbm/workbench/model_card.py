from hybridcbm.workbench.sharing import model_card  # noqa: F401  FORWARD
