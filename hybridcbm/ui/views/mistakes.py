"""Each class's recall, and the commonest confusions."""

from html import escape

from hybridcbm.evaluation.reports import classes_report
from hybridcbm.model.data import SPLIT_NAMES
from hybridcbm.model.trained import Model
from hybridcbm.ui.views import parts

_MOST_CONFUSIONS = 30


def recall_and_confusions(model: Model) -> str:
    if not model.data.has_pictures:
        return parts.hint("This model holds no pictures, so its mistakes are not known.")
    split = model.data.most_held_out()
    report = classes_report(model, model.data.splits[split])
    measured = sorted((c for c in report["classes"] if c["pictures"]), key=lambda c: c["recall"])
    recalls = [
        [
            escape(each["class"]),
            f"{each['recall']:.0f}% of {each['pictures']}",
            "{:.0f} to {:.0f}".format(*each["interval"]),
        ]
        for each in measured
    ]
    confusions = [
        [escape(each["class"]), escape(each["taken_for"]), str(each["pictures"])]
        for each in report["confusions"][:_MOST_CONFUSIONS]
    ]
    pictures = f"{SPLIT_NAMES[split]} pictures"
    return (
        '<div class="kinds"><section><h3>Recall, the worst class first</h3>'
        + parts.hint(f"The share of a class's {pictures} that the model gets right.")
        + parts.table(["Class", "Recall", "95% interval"], recalls, "short")
        + "</section><section><h3>Commonest confusions</h3>"
        + parts.hint(f"Among the same {pictures}." if confusions else "There are none.")
        + (
            parts.table(["Class", "Taken for", "Pictures"], confusions, "short")
            if confusions
            else ""
        )
        + "</section></div>"
    )
