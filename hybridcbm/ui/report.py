"""Many explanations as one HTML file that needs nothing beside it."""

from collections.abc import Sequence
from pathlib import Path

from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.pictures import Picture
from hybridcbm.explain.contributions import Explanation
from hybridcbm.store.files import replacing
from hybridcbm.ui.thumbnails import thumbnail
from hybridcbm.ui.views.templates import STATIC, render


def write_report(
    path: Path, explained: Sequence[tuple[Picture, Explanation]], skipped: Sequence[Skipped]
) -> None:
    style = (STATIC / "page.css").read_text(encoding="utf-8")
    page = render("report.html", style=style, explained=explained, skipped=skipped, draw=thumbnail)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
