"""The ways in which people save one table."""

import csv
import io

from hypothesis import strategies as st

HABITS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t"),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "mark": st.booleans(),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "title": st.sampled_from([None, "Export", "Labels", "Shop export, 3 May; draft"]),
        "gap": st.sampled_from([None, [], ["", ""]]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "padding": st.sampled_from([[], [""]]),
        "has_header": st.booleans(),
    }
)


def save_table(path, header, rows, habits):
    lines = [[habits["title"]]] if habits["title"] else []
    lines += [list(map(habits["case"], header))] if habits["has_header"] else []
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=habits["separator"],
        lineterminator=habits["newline"],
        quoting=habits["quoting"],
    )
    for line in [*lines, *rows]:
        writer.writerow([*line, *habits["padding"]])
        if habits["gap"] is not None:
            writer.writerow(habits["gap"])
    path.write_bytes(text.getvalue().encode("utf-8-sig" if habits["mark"] else "utf-8"))
    return path
