"""The page of `explore`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pcssl.models.input_pipeline import InputPipeline
from pcssl.visualization.figures import contact_sheet, plain_text
from pcssl.visualization.pages import as_base64, write_page

from ..files.outputs import Output
from ..files.streaming import cloud_to_draw

_COLUMNS, _MOST_DRAWN, _MOST_CLUSTERS = 8, 48, 30


def write_exploration(page: Output, folder: str, found: Any, pipeline: InputPipeline) -> None:
    """`found` is an `Exploration`."""
    rows = {row.file: row for row in found.rows}
    has_classifier = found.rows[0].predicted is not None
    panels = []

    def add(title: str, caption: str, files: Sequence[str], note: Callable[[Any], str]) -> None:
        if files := files[:_MOST_DRAWN]:
            clouds = [cloud_to_draw(pipeline, file) for file in files]
            titles = [f"{Path(file).name}\n{note(rows[file])}" for file in files]
            panels.append((title, caption, as_base64(contact_sheet(clouds, titles, _COLUMNS))))

    def answer(row: Any) -> str:
        if not has_classifier:
            return f"cluster {row.cluster}"
        return f"{row.predicted}{'?' if row.unknown else ''} {row.score:.2f}"

    with plain_text():
        caption = "Between them they cover the folder. The first ones stand for the most files."
        if has_classifier:
            caption = (
                "They cover the files without a label about which the classifier is least sure. "
                "A question mark means that one seems to be of no known class."
            )
        add("Label these next", caption, found.to_label, answer)
        caption = "The other labelled files suggest another class for each, the surest first."
        add(
            "Labels that look wrong",
            caption,
            found.mislabelled,
            lambda row: f"{row.given} → {row.suggested}",
        )
        oddest = sorted(rows, key=lambda file: -rows[file].oddness)[: 2 * _COLUMNS]
        caption = "Each with its distance from the nearest files, where 1 is usual."
        add("The odd ones out", caption, oddest, lambda row: f"{row.oddness:.1f}")
        for number, files in enumerate(found.clusters[:_MOST_CLUSTERS], 1):
            caption = f"{len(files):,} of the files, from the most typical to the less so."
            add(
                f"Cluster {number}",
                caption,
                files[:: max(1, len(files) // _COLUMNS)][:_COLUMNS],
                answer if has_classifier else lambda row: "",
            )
    with page.writing() as mark:
        write_page(
            "exploration.html", page.path, folder=folder, found=found, panels=panels, mark=mark
        )
