"""Store the example photos' embeddings, so that the app explains them without the encoder."""

from hybridcbm import load_backbone
from hybridcbm.examples import store_embeddings

if __name__ == "__main__":
    store_embeddings(load_backbone())
