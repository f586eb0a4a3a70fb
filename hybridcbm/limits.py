"""The most that one input may hold, which docs/reference.md lists, and that a message names."""

from hybridcbm.errors import HybridCBMError

MB, GB = 10**6, 10**9

# A JPEG can be decoded at a fraction of its size, and other formats cannot.
JPEG_PIXELS, OTHER_PIXELS = 250 * 10**6, 80 * 10**6
ELONGATION = 500
PICTURE_BYTES = 300 * MB
ZIP_FILES, ZIP_BYTES = 200_000, 50 * GB
ZIP_LIST_BYTES = 200 * ZIP_FILES
LABEL_FILE_BYTES, PHRASE_FILE_BYTES = 300 * MB, 100 * MB
PHRASES, CLASSES, EXAMPLES = 1_000_000, 2000, 12
PHRASES_A_CLASS, PHRASE_WORDS = 500, 15
# The pictures that a language model is shown of one class.
SAMPLE_PICTURES = 9
# A column with more values holds names, notes or measurements, and no concept.
CATEGORIES = 30
# Of a phrase, or of the name of a class or a project.
LETTERS = 200
# A message names this many of the things that it is about, and a report this many.
LISTED, LISTED_IN_A_REPORT = 10, 50
# The pictures that illustrate one thing.
PICTURES_SHOWN = 8


def require_at_most(count: int, most: int, what: str, where: object) -> None:
    if count > most:
        raise HybridCBMError(f"{where} has {count:,} {what}, and the limit is {most:,}.")
