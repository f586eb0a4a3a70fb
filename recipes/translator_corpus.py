"""Build the wide corpus of the bundled translator: see docs/reproduce.md."""

import argparse
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from better_profanity import profanity
from textblob.en import tag

from hybridcbm import Translator

VOCABULARY = Path(__file__).resolve().parents[1] / "assets" / "vocabulary"
FROM_CAPTIONS, WHOLE_CAPTIONS, FROM_CONCEPTNET = 42_000, 6_000, 14_000
RECOLOURED, DESCRIBED = 5_000, 12_000
# ConceptNet's relations that say how a thing looks, or where it is seen.
RELATIONS = {
    "hasa": "{0} with {1}",
    "madeof": "{0} made of {1}",
    "partof": "{0} of {1}",
    "atlocation": "{0} in {1}",
    "hasproperty": "{1} {0}",
}
COLOURS = "black white gray brown red orange yellow green blue purple pink".split()
LOOKS = (
    "small large tall long thin round flat dark pale bright shiny smooth rough striped spotted "
    "curved pointed old wet furry wooden metal"
).split()
# WordNet's files of animals, artifacts, body parts, food, natural objects, plants and shapes.
CONCRETE = {"05", "06", "08", "13", "17", "20", "25"}
CRUDE = {str(word) for word in profanity.CENSOR_WORDSET} - {"pot", "screw", "weed", "organ"}
CRUDE |= set(
    "butt sexy topless shirtless ugly obese chubby crotch cleavage breasts buttock buttocks "
    "genitals feces excrement dung vomit corpse midget dwarf oriental gypsy lingerie "
    "underwear".split()
)

# Patterns over one letter a word: Adjective, Noun, And, Preposition, Determiner, Gerund.
LETTERS = {"JJ": "A", "VBN": "A", "NN": "N", "NNS": "N", "CC": "&", "DT": "D", "VBG": "G"}
PREPOSITIONS = {"of", "with", "on", "in", "under", "near"}
NOUN_PHRASE = r"(?:A&A)?[AN]{0,3}N"
PATTERNS = [re.compile(NOUN_PHRASE), re.compile(f"{NOUN_PHRASE}G?PD?{NOUN_PHRASE}")]
VAGUE = set(
    "front top side middle next other some several many picture photo image view close up "
    "something lot lots couple bunch group sits stands looks holds rides".split()
)


def lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").lower().splitlines()


def noun_phrases(captions: Iterable[str]) -> Iterator[str]:
    for caption in captions:
        tagged = tag(" ".join(re.findall(r"[a-z]+|[^a-z\s]", caption)), tokenize=False)
        shape = "".join(
            "P" if word in PREPOSITIONS else "x" if word in VAGUE else LETTERS.get(part, "x")
            for word, part in tagged
        )
        for pattern in PATTERNS:
            for match in pattern.finditer(shape):
                yield " ".join(word for word, _ in tagged[match.start() : match.end()])


def concrete_nouns(wordnet: Path, everyday: set[str]) -> list[str]:
    """Nouns whose commonest sense is something one can see."""
    kinds = {row[:8]: row[9:11] for row in lines(wordnet / "data.noun")}
    entries = (row.split() for row in lines(wordnet / "index.noun") if not row.startswith(" "))
    return [
        entry[0]
        for entry in entries
        if entry[0] in everyday and len(entry[0]) > 2 and kinds[entry[-int(entry[2])]] in CONCRETE
    ]


def recoloured(written: list[str], rng: random.Random) -> Iterator[str]:
    colour = re.compile(rf"\b({'|'.join(COLOURS)})\b")
    templates = [phrase for phrase in written if colour.search(phrase)]
    while True:
        phrase = colour.sub(lambda _: rng.choice(COLOURS), rng.choice(templates))
        if len(found := colour.findall(phrase)) == len(set(found)):
            yield phrase


def described(nouns: list[str], rng: random.Random) -> Iterator[str]:
    while True:
        for noun in rng.sample(nouns, len(nouns)):
            yield f"{rng.choice(rng.choice([COLOURS, LOOKS]))} {noun}"


def related(triples: list[str], nouns: set[str]) -> Iterator[str]:
    for relation, head, tail in (row.split("\t") for row in triples):
        reads_well = relation in RELATIONS and (relation != "hasproperty" or " " not in tail)
        if reads_well and head.split()[-1] in nouns:
            yield RELATIONS[relation].format(head, tail)
        yield from (
            each for each in (head, tail) if relation == "isa" and each.split()[-1] in nouns
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--captions", type=Path, required=True, help="COCO captions, one a line")
    parser.add_argument("--words", type=Path, required=True, help="everyday words, one a line")
    parser.add_argument("--wordnet", type=Path, required=True, help="WordNet's database folder")
    parser.add_argument("--triples", type=Path, required=True, help="ConceptNet's, with tabs")
    parser.add_argument("--out", type=Path, required=True, help="for memory.txt and wide.txt")
    arguments = parser.parse_args()

    rng = random.Random(0)
    written = [phrase for path in sorted(VOCABULARY.rglob("*.txt")) for phrase in lines(path)]
    everyday = set(lines(arguments.words))
    spelled = everyday | {"a"} | {word for phrase in written for word in phrase.split()}
    memory = Translator.from_pretrained()._memory.texts
    seen, corpus = set(memory), []

    def take(source: str, phrases: Iterable[str], most: int, longest: int = 6) -> None:
        start = len(corpus)
        for phrase in phrases:
            words = set(phrase.split())
            clean = words <= spelled and not words & CRUDE
            if clean and phrase not in seen and len(phrase.split()) <= longest:
                seen.add(phrase)
                corpus.append(phrase)
                if len(corpus) - start == most:
                    break
        print(f"{len(corpus) - start:6d} {source}")

    counts = Counter(noun_phrases(lines(arguments.captions)))
    cut = rng.sample(list(counts), len(counts))
    cut.sort(key=lambda phrase: (counts[phrase] == 1, len(phrase.split()) > 4))
    nouns = concrete_nouns(arguments.wordnet, everyday)
    take("the vocabulary", written, len(written))
    take("cut from captions", cut, FROM_CAPTIONS)
    captions = (caption.strip(" .") for caption in lines(arguments.captions))
    take("whole captions", captions, WHOLE_CAPTIONS, longest=9)
    take("from ConceptNet", related(lines(arguments.triples), set(nouns)), FROM_CONCEPTNET)
    take("concrete nouns", nouns, len(nouns))
    take("template: a written phrase in other colours", recoloured(written, rng), RECOLOURED)
    take("template: a look and a noun", described(nouns, rng), DESCRIBED)
    rng.shuffle(corpus)
    arguments.out.mkdir(exist_ok=True)
    for name, phrases in (("memory.txt", memory), ("wide.txt", corpus)):
        (arguments.out / name).write_text("\n".join(phrases) + "\n", encoding="utf-8")
    print(f"{len(seen):6d} distinct phrases, with the {len(memory)} of the memory")


if __name__ == "__main__":
    main()
