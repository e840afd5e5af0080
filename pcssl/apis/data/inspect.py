"""What a folder of files holds, before anything is trained on it."""

from collections.abc import Sequence
from pathlib import Path

from pcssl.datasets.folder.catalog import read_catalog
from pcssl.datasets.folder.index import FolderIndex
from pcssl.datasets.folder.labels import PointLabels, likely_object_labels
from pcssl.datasets.folder.parsing import ObjectParser, ScanParser
from pcssl.datasets.objects import ObjectReader
from pcssl.datasets.scenes.scans import ScanReader
from pcssl.errors import require_choice
from pcssl.visualization import Panel
from pcssl.visualization.figures import plain_text
from pcssl.visualization.pages import as_base64, write_page

from ..files.inputs import explains_memory
from ..files.outputs import Output, OutputGuard
from .findings import Findings
from .inspect_boxes import BoxInspection, box_datasets, inspect_boxes
from .inspect_files import Inspection, draw_objects, inspect_files
from .inspect_scans import draw_scans, inspect_scans
from .scan_survey import holds_scans


@explains_memory
def inspect(
    data: str | Path,
    out: str | Path | None = None,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    kind: str | None = None,
    label_field: str | None = None,
    overwrite: bool = False,
) -> Inspection | BoxInspection:
    """Read every file of a folder, or beside a CSV of labels, and write the page `out`.

    This fills the cache from which training then reads. If the folder has boxes, or is a data
    set for detection, they are what is checked. A folder of scans gives a `ScanInspection`.

    Args:
        kind: `objects` or `scans`. By default that follows from the files.
        label_field: The field that holds the points' classes, which makes the files scans.
    """
    if kind is not None:
        require_choice("kind", kind, ("objects", "scans"))
    root, kind = Path(data).expanduser(), kind or ("scans" if label_field else None)
    if kind is None and (datasets := box_datasets(root, up_axis, columns)):
        target = OutputGuard("inspect", overwrite).file(out, ".html") if out else None
        with plain_text():
            report, panels = inspect_boxes(root, datasets)
            _write(target, report, panels)
        return report
    catalog = read_catalog(data, subfolders_are_classes=kind != "scans")
    guard = OutputGuard("inspect", overwrite, [catalog.path(e.file) for e in catalog.entries])
    target = guard.file(out, ".html") if out else None
    scan_parser = ScanParser(ScanReader(up_axis, columns, label_field))
    result: Inspection
    if kind == "scans" or (kind is None and holds_scans(catalog, scan_parser)):
        if kind is None:  # as training reads it
            catalog = read_catalog(data, subfolders_are_classes=False)
        index = FolderIndex.of(catalog, scan_parser, PointLabels())
        result, draw = inspect_scans(index), draw_scans
    else:
        parser = ObjectParser(ObjectReader(up_axis, columns))
        index = FolderIndex.of(catalog, parser, likely_object_labels(catalog))
        result, draw = inspect_files(index), draw_objects
    if target is not None:
        with plain_text():
            _write(target, result, draw(index))
    return result


def _write(target: Output | None, report: Findings, panels: Sequence[Panel]) -> None:
    if target is not None:
        drawn = [(title, caption, as_base64(figure)) for title, caption, figure in panels]
        with target.writing() as mark:
            write_page("inspection.html", target.path, found=report, panels=drawn, mark=mark)
