"""Store the example photos' embeddings and regions, and the vocabulary's embeddings."""

from hybridcbm import load_backbone
from hybridcbm.concepts import vocabulary
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.ui import examples

if __name__ == "__main__":
    encoder = load_backbone()
    examples.store_examples(encoder)
    vocabulary.store_embeddings(Embedder(encoder, known=vocabulary.embedded_ahead(encoder.space)))
