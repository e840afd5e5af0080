"""The embedded files that are most like a query."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError, require_positive
from pcssl.models import Encoder
from pcssl.models.input_pipeline import build_pipeline
from pcssl.runtime.devices import default_device
from pcssl.visualization.figures import contact_sheet, plain_text, write_png

from ..files.inputs import explains_memory
from ..files.outputs import OutputGuard
from ..files.streaming import cloud_to_draw, map_outputs, open_pipeline
from .embed import Embeddings, encoder_fingerprint

_MAX_DRAWN = 48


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
    encoder, fingerprint = Encoder(stored, str(checkpoint)), encoder_fingerprint(stored)
    if (
        index.source.get("encoder", fingerprint) != fingerprint
        or index.embeddings.shape[1] != encoder.width
    ):
        raise PcsslError(
            f"{embeddings} was not made by the encoder in {checkpoint}. Pass the checkpoint that "
            "made it, or run pcssl embed again."
        )
    if not len(index.ids) or not np.isfinite(index.embeddings).all():
        raise PcsslError(f"{embeddings} is empty or not finite. Run pcssl embed again.")
    as_indexed = {key: index.source.get(key) for key in ("up_axis", "columns", "voxel_size")}
    reading = as_indexed | {
        key: value for key, value in (("up_axis", up_axis), ("columns", columns)) if value
    }
    backbone = encoder.to(default_device()).backbone
    pipeline, bad = open_pipeline(stored, backbone, checkpoint, **reading), dict[str, str]()
    model = backbone.frozen_features
    features = list(map_outputs(pipeline, model, lambda _, row: row.numpy(), [str(query)], bad))
    if bad:
        raise PcsslError(bad[str(query)])
    similarities = cosine_similarity(features, index.embeddings)[0].clip(-1, 1)
    nearest = np.argsort(-similarities, kind="stable")[:top]
    matches = [Match(index.ids[row], float(similarities[row])) for row in nearest]

    if output is not None:
        drawn, folder = matches[: _MAX_DRAWN - 1], Path(index.source.get("folder", ""))
        of_index = build_pipeline(stored, backbone.channels, checkpoint, **as_indexed)
        # The files may have moved along with the archive.
        paths = [folder / match.id if (folder / match.id).exists() else match.id for match in drawn]
        clouds = [
            cloud_to_draw(pipeline, query),
            *(cloud_to_draw(of_index, path) for path in paths),
        ]
        titles = [f"{Path(query).name}\nquery"]
        titles += [f"{Path(match.id).name}\n{match.similarity:.3f}" for match in drawn]
        with plain_text(), output.writing():
            write_png(output.path, contact_sheet(clouds, titles, columns=6))
    return matches
