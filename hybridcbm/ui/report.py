"""Many explanations as one HTML file that needs nothing beside it."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from hybridcbm.data.readers.listing import Skipped
from hybridcbm.encoders.pictures import Picture
from hybridcbm.explain.contributions import Explanation
from hybridcbm.store.files import replacing
from hybridcbm.ui.views import evidence, parts
from hybridcbm.ui.views.thumbnails import thumbnail

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>HybridCBM report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>{style}
body {{ font: 15px system-ui, sans-serif; max-width: 1100px; margin: auto; padding: 16px;
  --border-color-primary: #e1e4e8; --background-fill-secondary: #f6f7f9; }}
article {{ display: flex; flex-wrap: wrap; gap: 24px; border-top: 2px solid; padding: 16px 0; }}
figure {{ margin: 0; width: 224px; overflow-wrap: anywhere; font-size: 0.85em; }}
article > div {{ flex: 1 1 320px; }}</style><h1>HybridCBM report</h1>"""


def write_report(
    path: Path, explained: Sequence[tuple[Picture, Explanation]], skipped: Sequence[Skipped]
) -> None:
    style = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    flagged = sum(why.out_of_scope for _, why in explained)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.write(_HEAD.format(style=style))
        file.write(f"<p>{len(explained)} pictures, {flagged} of them out of scope.</p>")
        file.write(parts.skipped_files(skipped))
        for picture, why in explained:
            file.write(
                f'<article><figure><img alt="" src="{thumbnail(picture, 224)}"><figcaption>'
                f"{escape(str(picture))}</figcaption></figure><div>{evidence.verdict(why)}{evidence.reasons(why)}</div>"
                "</article>\n"
            )
