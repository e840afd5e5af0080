"""The renders that come with CrossPoint's copy of ShapeNet."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from pcssl.datasets.layout import describe_missing
from pcssl.errors import PcsslError
from pcssl.models.teachers import Pictures
from pcssl.registry import MODELS


@MODELS.register_module()
class ShapeNetRenders(Pictures):
    """Stored pictures, from `ShapeNetRendering/<synset>/<id>/rendering/*.png`.

    Args:
        root: The folder that holds `ShapeNetRendering`.
        size: Side to which the pictures are resized, in pixels.
        count: Use the first so many renders of each shape. If it has fewer, they repeat.
    """

    folder: Path

    def __init__(self, root: str, size: int = 224, count: int = 24) -> None:
        super().__init__(size, folder=str(Path(root) / "ShapeNetRendering"))
        self.count = count

    def __len__(self) -> int:
        return self.count

    def check(self, ids: Sequence[str]) -> None:
        if missing := [f"{name}/rendering/*.png" for name in ids if not self._paths(name)]:
            raise PcsslError(
                f"{describe_missing(self.folder, missing, len(ids))} Expected "
                "ShapeNetRendering/<synset>/<id>/rendering/*.png beside ShapeNet/. Fetch them, or "
                "remove those shapes."
            )

    def _paths(self, name: str) -> list[Path]:
        stored = sorted((self.folder / name / "rendering").glob("[!.]*.png"))
        return (stored * self.count)[: self.count]

    def _opaque(self, stored: Image.Image) -> Image.Image:
        """Drops the alpha channel, as the authors do."""
        return stored.convert("RGB")
