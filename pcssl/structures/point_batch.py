"""Several clouds, packed into one set of tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from math import prod
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.runtime.devices import send

from .boxes import Boxes
from .point_cloud import INSTANCES, POINT_LABELS, PointCloud

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class PointBatch:
    """Clouds of any sizes. Cloud `i` is `coords[offsets[i]:offsets[i + 1]]`."""

    coords: Tensor  # [points, 3] float32
    sizes: tuple[int, ...]  # kept on the host, so that asking for a shape never waits for a GPU
    channels: Mapping[str, Tensor] = field(default_factory=dict)  # each [points, width]
    ids: tuple[str, ...] = ()
    indices: tuple[int, ...] = ()  # places in the dataset
    labels: Tensor | None = None  # [B]
    point_labels: Tensor | None = None  # [points]; in scenes, -1 is none
    instances: Tensor | None = None  # [points], numbered within each cloud
    boxes: tuple[Boxes, ...] = ()  # of each cloud, if all have them
    targets: Tensor | None = None  # [B] or [B, ...] float32: real numbers to predict
    fields: Mapping[str, Tensor] = field(default_factory=dict)  # a dataset's own, each [B, ...]

    @classmethod
    def from_dense(cls, values: Tensor, channels: Mapping[str, int] | None = None) -> "PointBatch":
        """Wrap `[B, N, C]`: xyz, then the columns of `channels` (name to width) in order."""
        widths = [3, *(channels or {}).values()]
        if values.ndim != 3 or values.shape[2] != sum(widths):
            raise PcsslError(
                f"Expected clouds of shape [batch, points, {sum(widths)}], "
                f"not {list(values.shape)}."
            )
        coords, *rest = values.flatten(0, 1).float().split(widths, dim=1)
        return cls(coords, equal_sizes(values), dict(zip(channels or {}, rest, strict=True)))

    @classmethod
    def from_clouds(cls, clouds: Sequence[PointCloud]) -> "PointBatch":
        """Pack clouds, with the numeric fields that all of them have as channels."""

        def pack(arrays: list[np.ndarray]) -> Tensor:
            rows = [values.reshape(len(values), prod(values.shape[1:])) for values in arrays]
            if not all(values.dtype == np.float16 and values.flags.carray for values in rows):
                return torch.from_numpy(np.concatenate(rows, dtype=np.float32))
            packed = torch.empty(sum(map(len, rows)), rows[0].shape[1])  # torch widens them faster
            for part, values in zip(packed.split(list(map(len, rows))), rows, strict=True):
                part.copy_(torch.from_numpy(values))
            return packed

        shared = [
            name
            for name, values in clouds[0].fields.items()
            if all(
                name in cloud.fields
                and cloud.fields[name].dtype.kind in "biuf"
                and cloud.fields[name].shape[1:] == values.shape[1:]
                for cloud in clouds
            )
        ]
        channels = {name: pack([cloud.fields[name] for cloud in clouds]) for name in shared}
        point_labels, instances = (channels.pop(name, None) for name in (POINT_LABELS, INSTANCES))
        boxes = [
            cloud.boxes.to("cpu", torch.float32) for cloud in clouds if cloud.boxes is not None
        ]
        return cls(
            coords=pack([cloud.points for cloud in clouds]),
            sizes=tuple(len(cloud) for cloud in clouds),
            channels=channels,
            point_labels=None if point_labels is None else point_labels[:, 0].long(),
            instances=None if instances is None else instances[:, 0].long(),
            boxes=tuple(boxes) if len(boxes) == len(clouds) else (),
        )

    @classmethod
    def join(cls, parts: Sequence["PointBatch"]) -> "PointBatch":
        """The clouds of several batches, with what all of them have."""
        if len(parts) == 1:
            return parts[0]

        def joined(values: Sequence[Any]) -> Any:
            if isinstance(values[0], tuple):
                return tuple(chain.from_iterable(values)) if all(values) else ()
            if isinstance(values[0], Mapping):
                named = {name: joined([part.get(name) for part in values]) for name in values[0]}
                return {name: tensor for name, tensor in named.items() if tensor is not None}
            fit = all(part is not None and part.shape[1:] == values[0].shape[1:] for part in values)
            return torch.cat(list(values)) if fit else None

        return cls(
            **{name: joined([vars(part)[name] for part in parts]) for name in vars(parts[0])}
        )

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def is_dense(self) -> bool:
        return all(size == self.sizes[0] for size in self.sizes)

    @property
    def bounds(self) -> list[int]:
        """Each cloud's first row, then the number of rows. Ops take this as their offsets."""
        return bounds_of(self.sizes)

    @property
    def offsets(self) -> Tensor:
        """`bounds` as `[B + 1]` on the batch's device."""
        return send(self.bounds, self.coords.device)

    def dense(self, channel: str | None = None) -> Tensor:
        """A `[B, N, C]` view of the coordinates, or of one channel."""
        if not self.is_dense:
            raise PcsslError(
                f"These clouds hold {min(self.sizes)} to {max(self.sizes)} points, but equal sizes "
                "are needed here. Add SamplePoints to the preprocessing."
            )
        values = self.coords if channel is None else self.channels[channel]
        return values.unflatten(0, (-1, self.sizes[0]))

    def per_point(self, values: Tensor) -> Tensor:
        """Repeat `[B, ...]` values to `[points, ...]`."""
        counts = self.sizes[0] if self.is_dense else send(self.sizes, values.device)
        return values.repeat_interleave(counts, dim=0, output_size=len(self.coords))

    def take(self, rows: Tensor) -> "PointBatch":
        """The points at `rows`, with all that belongs to them, in place of the present ones."""
        if rows.dtype == torch.bool or rows.ndim != 1:
            return self._map_points(lambda values: values[rows])
        return self._map_points(lambda values: values.index_select(0, rows))

    def select(self, places: Sequence[int]) -> "PointBatch":
        """Those of the clouds."""
        points = self._map_points(lambda values: torch.cat(_pick(values.split(self.sizes), places)))
        return replace(
            points._map_clouds(lambda values: values[send(list(places), values.device)]),
            sizes=_pick(self.sizes, places),
            ids=self.ids and _pick(self.ids, places),
            indices=self.indices and _pick(self.indices, places),
            boxes=self.boxes and _pick(self.boxes, places),
        )

    def without_labels(self) -> "PointBatch":
        return replace(self, labels=None, point_labels=None, instances=None, boxes=(), targets=None)

    def to(self, device: torch.device | str) -> "PointBatch":
        moved = self._map_points(lambda values: send(values, device))
        moved = moved._map_clouds(lambda values: send(values, device))
        return replace(moved, boxes=tuple(boxes.to(device) for boxes in self.boxes))

    def _map_clouds(self, change: Callable[[Tensor], Tensor]) -> "PointBatch":
        return replace(
            self,
            labels=None if self.labels is None else change(self.labels),
            targets=None if self.targets is None else change(self.targets),
            fields={name: change(values) for name, values in self.fields.items()},
        )

    def _map_points(self, change: Callable[[Tensor], Tensor]) -> "PointBatch":
        return replace(
            self,
            coords=change(self.coords),
            channels={name: change(values) for name, values in self.channels.items()},
            point_labels=None if self.point_labels is None else change(self.point_labels),
            instances=None if self.instances is None else change(self.instances),
        )


def bounds_of(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes)]


def equal_sizes(dense: Tensor) -> tuple[int, ...]:
    """Of `[B, N, ...]` clouds. An export keeps only the first, or B could not vary."""
    return (dense.shape[1],) * (1 if torch.compiler.is_exporting() else len(dense))


def _pick(items: Sequence[T], places: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[place] for place in places)
