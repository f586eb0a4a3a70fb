"""From a language model's English prose or lists to short phrases about looks."""

import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile

from hybridcbm.language.classes import words

MOST_WORDS, _MOST_NOUNS = 8, 2
_COLOURS = frozenset(
    "black blackish white whitish gray grey grayish greyish slate charcoal silver silvery brown "
    "brownish tan beige cream buff rusty rufous chestnut cinnamon red reddish crimson scarlet "
    "orange yellow yellowish golden green greenish olive blue bluish turquoise purple violet pink "
    "pinkish".split()
)
_LOOKS = set(
    "dark pale light bright deep dull vivid vibrant rich solid colorful glossy shiny matte sleek "
    "iridescent metallic transparent small large big tiny tall short long thin thick wide broad "
    "narrow slender slim stout stocky plump sturdy muscular compact elongated flat round rounded "
    "curved straight pointed pointy sharp tapered hooked oval circular square triangular "
    "rectangular conical cylindrical streamlined irregular smooth rough soft fluffy fuzzy furry "
    "bushy shaggy scaly wavy curly wrinkled webbed striped spotted speckled mottled streaked "
    "barred banded vertical horizontal".split()
)
_LOOK_ENDINGS = ("-shaped", "-colored", "-like", "-sized")
_MARKS = set(words("stripe spot patch band streak blotch ring dot crest"))
# A phrase ends at any of these.
_BREAKS = set(
    "is are was were be been being has have having had can could may might will would should do "
    "does it they them this that these those which who whose where when while whereas although "
    "though but however because since so if as than such like including include includes from to "
    "for by into in at due about between among through during up out you your we i he she there "
    "here what how give gives giving make makes making made help helps helping allow allows "
    "allowing use uses used using appear appears look looks resemble resembles resembling feature "
    "features featuring cover covers covering covered range ranges ranging vary varies serve "
    "serves create creates creating form forms forming show shows display displays run runs "
    "running extend extends extending stand stands grow grows come comes consist consists provide "
    "provides add adds known found seen called described characterized adorned marked depending "
    "set tend tends become becomes contrast contrasts contrasting against represent represents "
    "indicate indicates etc even either inside shaped".split()
)
_PLACES = set("on along around across over under above below behind near down".split())
_JOINS = {*_PLACES, "of", "with", "and", "or", ",", "the"}
_PADDING = set(
    "a an the its their his her some any each other more most less very quite rather fairly "
    "slightly relatively typically usually often generally sometimes mostly mainly primarily "
    "predominantly also almost overall distinctive distinct unique striking beautiful lovely "
    "elegant majestic magnificent stunning impressive characteristic iconic typical various".split()
)
_NOT_SEEN = set(
    words(
        "species family habitat diet predator prey season breeding inch cm meter pound "
        "weight variety variation range population number time day year way name example part "
        "member type kind group appearance amount world region description"
    )
)
_BULLET = re.compile(r"^(?:[-*•]\s|\d+[.)]\s?)\s*")
_DENIAL = re.compile(r"\b(?:not?|never|without|unlike|lacks?|cannot|sorry|unable|\w+n't)\b.*")
_CLAUSE = re.compile(r";|\s-\s|[\u2013\u2014]|(?:,| and| but| while) (?=(?:its|their|the) )")
_PART_IS = re.compile(r"\s*(?:its|their|the) ((?:[a-z]+ ){1,3}?)(?:of it )?(?:is|are|can be) (.+)")
_A_SHADE_OF = re.compile(r"\b(?:shades?|mix|mixture|combination|blend|pairs?|series|set) of\b")


def cut(reply: str, class_name: str) -> list[str]:
    """The reply's phrases, in its order. The class's name ends a phrase, and is left out."""
    found: list[str] = []
    for text, is_item in _sentences(reply.casefold().replace("\u2019", "'")):
        text = _DENIAL.sub("", _unnamed(text, class_name.casefold()))
        for clause in _CLAUSE.split(text):
            found += _phrases(clause, is_item)
    return found


def _unnamed(text: str, name: str) -> str:
    """Both "sooty albatross" and "albatross" become "it"."""
    if not (parts := re.findall(r"[^\W_]+", name)):
        return text
    forms = [r"[\W_]*".join(map(re.escape, parts))]
    if not _is_look(parts[-1]):
        forms.append(re.escape(parts[-1]))
    named = rf"(?:\b(?:the|an?) )?\b(?:{'|'.join(forms)})(?:e?s)?\b('s?)?"
    return re.sub(named, lambda found: "its" if found[1] else "it", text)


def _sentences(reply: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is an item of a list, which is taken to be visual."""
    lines = [line.strip() for line in re.sub(r'\*\*|[_`#"“”]|\(.*?\)', "", reply).splitlines()]
    lines = [line for line in lines if line and not line.endswith(":")]
    for number, line in enumerate(lines, 1):
        heading, _, body = _BULLET.sub("", line).rpartition(": ")
        sentences = re.split(r"(?<=[.!?])\s+", body)
        is_item = len(sentences) == 1 and len(body.split()) <= MOST_WORDS and not heading
        is_item &= bool(_BULLET.match(line)) or (len(lines) > 2 and not body.endswith((".", "!")))
        is_prose = len(sentences) > 1 or (number > 1 and lines[number - 2].endswith("."))
        if number == len(lines) and is_prose and not body.endswith((".", "!")):
            sentences.pop()  # The reply ran out of room.
        if heading and sentences and _is_look(re.split(r"[ ,.]", body)[0]):
            sentences[0] = f"its {heading} is {sentences[0]}"
        elif heading:
            yield heading, False
        yield from ((sentence.rstrip(".!"), is_item) for sentence in sentences)


def _phrases(clause: str, is_item: bool) -> Iterator[str]:
    """From "its beak is long, with a red tip" come "long beak" and "red tip"."""
    clause = _A_SHADE_OF.sub("", clause)
    whole = _tokens(clause)
    if is_item and not _BREAKS.intersection(whole):
        chunks = [whole]
    elif said := _PART_IS.fullmatch(clause):
        part, chunks, is_item = _tokens(said[1]), list(_chunks(_tokens(said[2]))), False
        first = [token for chunk in chunks[:1] for token in chunk if token != "color"]
        if first and _only_looks(first) and not _BREAKS.intersection(part):
            chunks[0] = first + part
    else:
        chunks, is_item = list(_chunks(whole)), False
    for chunk in chunks:
        if _reads_well(phrase := chunk if is_item else _visual_part(chunk)):
            yield " ".join(phrase).replace(" ,", ",")


def _tokens(text: str) -> list[str]:
    """Without padding, but for the article in "stripes on the back"."""
    tokens: list[str] = []
    for token in re.findall(r"[^\s,]+|,", text):
        if token not in _PADDING:
            tokens.append(token)
        elif token in ("the", "its", "their", "each") and {*_PLACES, "of"} & set(tokens[-1:]):
            tokens.append("the")
    return tokens


def _chunks(tokens: list[str]) -> Iterator[list[str]]:
    """Split at verbs and the like, and at a comma or "and" unless it lies between two looks."""
    chunk: list[str] = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        between_looks = chunk and (_is_look(chunk[-1]) or chunk[-1] == ",")
        between_looks = between_looks and (_is_look(following) or following in ("and", "or"))
        is_join = token in (",", "and", "or") and not between_looks
        is_second_place = token in _PLACES and _PLACES.intersection(chunk)
        if token in _BREAKS or token == "with" or is_join or is_second_place:
            yield from _trimmed(chunk)
            chunk = []
        else:
            chunk.append(token)
    yield from _trimmed(chunk)


def _trimmed(chunk: list[str]) -> Iterator[list[str]]:
    kept = [at for at, token in enumerate(chunk) if token not in _JOINS]
    if kept:
        yield chunk[kept[0] : kept[-1] + 1]


def _is_colour(token: str) -> bool:
    return not _COLOURS.isdisjoint(re.split(r"[-\s]", token.casefold()))


def says_only_how_it_looks(text: str) -> bool:
    """As "orange" and "small spotted" do."""
    return all(map(_is_look, text.casefold().split()))


def _is_look(token: str) -> bool:
    return token.rpartition("-")[2] in _LOOKS or token.endswith(_LOOK_ENDINGS) or _is_colour(token)


def _only_looks(chunk: list[str]) -> bool:
    return all(_is_look(token) or token in (",", "and", "or") for token in chunk)


def _visual_part(chunk: list[str]) -> list[str]:
    """From the first look or marking on. Empty if what follows it is no noun phrase."""
    chunk = list(dropwhile(lambda t: not (_is_look(t) or _MARKS.intersection(words(t))), chunk))
    nouns = list(takewhile(lambda t: t not in _JOINS and not _is_look(t), reversed(chunk)))
    if len(nouns) > 1 and nouns[0].endswith("ed"):
        chunk, nouns = chunk[:-1], nouns[1:]
    # "Long and thin" says nothing without its noun, where "reddish brown" does.
    is_whole = 0 < len(nouns) <= _MOST_NOUNS or any(map(_is_colour, chunk[-1:]))
    return chunk if is_whole else []


def _reads_well(chunk: list[str]) -> bool:
    text = " ".join(chunk)
    stems = [stem for stem in words(text) if stem not in _JOINS]
    return (
        2 <= len(text.replace(",", "").split()) <= MOST_WORDS
        and bool(re.fullmatch(r"[^\W\d_](?:[^\W\d_]|[ ,'-])*", text))
        and not {chunk[0], chunk[-1]} & _JOINS
        and not _NOT_SEEN.intersection(stems)
        and len(set(stems)) == len(stems)
    )
