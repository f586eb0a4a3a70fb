from hybridcbm.language.translator.decoder import LINKS, joints  # noqa: F401  FORWARD
