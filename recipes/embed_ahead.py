"""Store the example photos' embeddings and regions, and the vocabulary's embeddings."""

from hybridcbm import load_backbone
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.language import vocabulary
from hybridcbm.ui import examples

if __name__ == "__main__":
    encoder = load_backbone()
    examples.store_examples(encoder)
    vocabulary.store_embeddings(Embedder(encoder, known=vocabulary.embedded_ahead(encoder.space)))
