from hybridcbm.language.llm import language_model  # noqa: F401  FORWARD
