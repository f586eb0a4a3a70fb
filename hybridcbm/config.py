DEFAULT_BACKBONE = "google/siglip-base-patch16-224"
PAPER_BACKBONES = {"RN50": "RN50-quickgelu:openai", "ViT-L/14": "ViT-L-14-quickgelu:openai"}
