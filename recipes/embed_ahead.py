"""Store the example photos' embeddings and heat maps, and the vocabulary's embeddings."""

from hybridcbm import examples, load_backbone
from hybridcbm.data import vocabulary
from hybridcbm.features import Embedder

if __name__ == "__main__":
    backbone = load_backbone()
    examples.store_examples(backbone)
    vocabulary.store_embeddings(Embedder(backbone))
