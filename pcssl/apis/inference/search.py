"""The embedded files that are most like a query."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError, require_positive
from pcssl.models import Encoder
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud
from pcssl.visualization.figures import contact_sheet, plain_text, write_png

from ..files.inputs import explains_memory
from ..files.outputs import OutputGuard
from ..inferencers.objects import FileStream, stream_for
from .embed import Embeddings, encoder_fingerprint

_MOST_DRAWN = 48


class Match(NamedTuple):
    """One answer of `search`."""

    id: str
    similarity: float  # the cosine of the two embeddings


@explains_memory
def search(
    embeddings: str | Path,
    query: str | Path,
    checkpoint: str | Path,
    *,
    top: int = 10,
    picture: str | Path | None = None,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> list[Match]:
    """The `top` rows of an archive of `embed`, most similar first, drawn to the PNG `picture`."""
    from sklearn.metrics.pairwise import cosine_similarity

    require_positive(top=top)
    guard = OutputGuard("search", overwrite, [embeddings, query, checkpoint])
    output = guard.file(picture, ".png") if picture else None
    index, stored = Embeddings.load(embeddings), Checkpoint.load(checkpoint)
    encoder, own = Encoder(stored, str(checkpoint)), encoder_fingerprint(stored)
    if index.source.get("encoder", own) != own or index.embeddings.shape[1] != encoder.width:
        raise PcsslError(
            f"{embeddings} was not made by the encoder in {checkpoint}. Pass the checkpoint that "
            "made it, or run pcssl embed again."
        )
    if not len(index.ids) or not np.isfinite(index.embeddings).all():
        raise PcsslError(f"{embeddings} is empty or not finite. Run pcssl embed again.")
    as_indexed = {key: index.source.get(key) for key in ("up_axis", "columns")}
    given = {key: value for key, value in (("up_axis", up_axis), ("columns", columns)) if value}
    stream = stream_for(stored, checkpoint, index.source.get("voxel_size"), **as_indexed | given)

    backbone, bad = encoder.to(default_device()).backbone, dict[str, str]()
    found = [row for _, row in stream.run(lambda batch: backbone(batch).pooled, [str(query)], bad)]
    for problem in bad.values():
        raise PcsslError(problem)
    similarities = cosine_similarity(torch.stack(found).numpy(), index.embeddings)[0].clip(-1, 1)
    nearest = np.argsort(-similarities, kind="stable")[:top]
    matches = [Match(index.ids[row], float(similarities[row])) for row in nearest]

    if output is not None:
        drawn, folder = matches[: _MOST_DRAWN - 1], Path(index.source.get("folder", ""))
        others = FileStream.of(stored, checkpoint, **as_indexed).for_drawing()
        asked = FileStream.of(stored, checkpoint, **as_indexed | given).for_drawing()
        clouds = [asked.load(query), *(_find(others, folder, m.id) for m in drawn)]
        titles = [f"{Path(query).name}\nquery"]
        titles += [f"{Path(each.id).name}\n{each.similarity:.3f}" for each in drawn]
        with plain_text(), output.writing():
            write_png(output.path, contact_sheet(clouds, titles, columns=6))
    return matches


def _find(stream: FileStream, folder: Path, name: str) -> PointCloud | None:
    try:  # the files may have moved along with the archive
        return stream.load(folder / name if (folder / name).exists() else name)
    except (PcsslError, OSError) as error:
        logger.warning(f"Warning: not drawn, since {error}")
        return None
