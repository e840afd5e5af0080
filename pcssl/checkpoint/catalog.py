"""The trained models that pcssl knows by name."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class KnownModel:
    """A published file on the Hugging Face Hub, with any `head` beside it.

    Without a `repository`, `file` is a folder of this package.
    """

    repository: str | None
    revision: str | None
    file: str
    license: str
    inputs: str
    score: str
    head: str | None = None

    def __str__(self) -> str:
        source = f"{self.repository}, {self.file}" if self.repository else "Shipped"
        return f"{source}; {self.license}; {self.inputs}; {self.score}"


def _with_head(model: KnownModel) -> KnownModel:
    return replace(model, head=model.file.replace(".pth", "_linear_prob_head_sc.pth"))


_ANY_ROOM = "rooms, with or without colour"
_UNSCORED = "no score known"
_SONATA = KnownModel(
    "facebook/sonata",
    "df99897472c09f91ba9288da0a034aacffc0b010",
    "sonata.pth",
    "CC-BY-NC-4.0",
    "rooms with colour",
    "ScanNet linear probe 72.5 mIoU (the paper's)",
)
_CONCERTO = KnownModel(
    "Pointcept/Concerto",
    "efc130718a564eba0ce4899318f3c20b19d9c752",
    "concerto_large.pth",
    "CC-BY-NC-4.0",
    _ANY_ROOM,
    "ScanNet linear probe 78.6 mIoU (torch-pointcloud's)",
)
_UTONIA = KnownModel(
    "Pointcept/Utonia",
    "9457f025e36c7001ee962a542f0d27a5b600e1e7",
    "utonia.pth",
    "CC-BY-NC-4.0",
    _ANY_ROOM,
    "ScanNet linear probe 77.7 mIoU (torch-pointcloud's)",
)

KNOWN_MODELS = {
    "objects-small": KnownModel(
        None,
        None,
        "objects_small",
        "Apache-2.0",
        "objects, xyz",
        "ModelNet40 linear probe 90.4 (measured)",
    ),
    "sonata": _SONATA,
    "sonata-scannet": _with_head(_SONATA),
    "sonata-small": replace(_SONATA, file="sonata_small.pth", score=_UNSCORED),
    **{
        f"concerto-{size}": replace(_CONCERTO, file=f"concerto_{size}.pth", score=_UNSCORED)
        for size in ("tiny", "small", "base")
    },
    "concerto-large": _CONCERTO,
    "concerto-large-scannet": _with_head(_CONCERTO),
    "concerto-large-outdoor": replace(
        _CONCERTO, file="concerto_large_outdoor.pth", inputs="LiDAR sweeps", score=_UNSCORED
    ),
    "utonia": _UTONIA,
    "utonia-scannet": _with_head(_UTONIA),
    **{
        f"utonia-{size}": replace(_UTONIA, file=f"utonia_{size}.pth", score=_UNSCORED)
        for size in ("tiny", "small")
    },
}
