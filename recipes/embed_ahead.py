"""Store the example photos' embeddings, and the vocabulary's."""

from hybridcbm import load_backbone
from hybridcbm.concepts import vocabulary
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.explain import examples

if __name__ == "__main__":
    encoder = load_backbone()
    examples.store_examples(encoder)
    vocabulary.store_embeddings(Embedder(encoder, known=vocabulary.embedded_ahead(encoder.space)))
