"""The pieces of a Hub card. Whatever a user wrote stays text in it."""

from collections.abc import Iterable, Sequence

from huggingface_hub import CardData


def card(metadata: CardData, *blocks: str) -> str:
    return "\n\n".join([f"---\n{metadata.to_yaml()}\n---", *blocks]) + "\n"


def plain(text: str) -> str:
    """As character references, which no dialect of Markdown takes for markup, links or maths."""
    return "".join(
        each if each.isalnum() or each in " ,'-" else f"&#{ord(each)};"
        for each in " ".join(text.split())
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
