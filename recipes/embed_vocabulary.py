"""Store the embeddings of those vocabulary phrases that the bundled translator lacks."""

from itertools import chain

from hybridcbm import Translator, load_backbone
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.language import vocabulary

if __name__ == "__main__":
    encoder = load_backbone()
    wanted = chain(
        *vocabulary.names_by_topic().values(),
        map(vocabulary.subject_prompt, vocabulary.subjects()),
        vocabulary.unseeable(),
    )
    remembered = set(Translator.from_pretrained()._memory.texts)
    phrases = [text for text in dict.fromkeys(wanted) if text not in remembered]
    vocabulary.STORED.write(
        vocabulary.FOLDER,
        {"space": encoder.space.identity, "phrases": phrases},
        {"vocabulary": {"vectors": vocabulary.with_vocabulary(Embedder(encoder)).phrases(phrases)}},
    )
