"""A class for each point of a scan."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.io.editing import Edit
from pcssl.io.rewriting import rewrite
from pcssl.models.tasks import SemanticSegmentation, load_task
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.structures import INSTANCES

from ..files.inputs import Inputs
from ..files.outputs import OutputGuard
from .scenes import ScanStream


class LabelledScan(NamedTuple):
    """With a row for each point that `pcssl.io.read` gives."""

    file: str
    labels: np.ndarray  # in the codes of the training data
    instances: np.ndarray | None  # from 0; -1 is none
    written: Path | None


def label_scans(
    stored: Checkpoint,
    source: str | Path,
    stream: ScanStream,
    inputs: Inputs,
    out: str | Path | None,
    guard: OutputGuard,
    field: str | None,
    bad: dict[str, str],
) -> list[LabelledScan]:
    task = load_task(stored, source, SemanticSegmentation).to(default_device())
    outputs = guard.clouds(inputs, out) if out else {}
    field = field or stored.origin.get("label_field")
    codes, results = np.array(stored.origin["codes"]), []
    codes = codes.astype(np.min_scalar_type(codes.max()))
    for path, cloud in stream.each(inputs.clouds, bad):
        try:
            found, output = task.label(cloud, stream.window), outputs.get(path)
            labels, instances = codes[found.classes], found.instances
            scan = LabelledScan(path, labels, instances, output.path if output else None)
            if output is not None:
                fields = {} if instances is None else {INSTANCES: instances}
                edit = Edit(cloud.file_rows, fields=fields, labels=labels, label_field=field)
                with output.writing() as mark:
                    rewrite(Path(path), output.path, edit, stream.columns_to_write(cloud), mark)
                logger.info(f"Wrote {len(cloud):,} labelled points to {output.path}")
        except PcsslError as error:
            bad[path] = f"{path}: {error}"
        else:
            results.append(scan)
    if stored.classes != [str(code) for code in codes]:
        pairs = zip(codes, stored.classes, strict=True)
        logger.info(f"Codes: {', '.join(f'{code} {name}' for code, name in pairs)}")
    return results
