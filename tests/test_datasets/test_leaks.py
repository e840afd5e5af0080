import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pcssl.datasets import leaks


def ellipsoid(rng, count=512, spread=0.03):
    points = rng.normal(size=(count, 3))
    axes = np.array([1, 0.7, 0.4]) * rng.uniform(1 - spread, 1 + spread, 3)
    return points / np.linalg.norm(points, axis=1, keepdims=True) * axes


def room(rng, count=3000):
    points = rng.random((count, 3)) * (6, 6, 2)
    points[: count // 4, 0], points[count // 4 :, 2] = 3, 0
    return points


def move(rng, points):
    return rng.permutation(points) @ Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * 40 + 900


def groups_of(clouds):
    return leaks.group_copies([leaks.sketch_object(p) for p in clouds], clouds.__getitem__).tolist()


def overlaps_of(clouds):
    return leaks.find_overlaps([leaks.sketch_scan(p) for p in clouds], clouds.__getitem__)


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("edit", ["same", "99%", "50%", "rounded", "jittered", "stray"])
def test_a_copy_joins_its_original_alone(edit, moved):
    rng = np.random.default_rng(0)
    clouds = [ellipsoid(rng) for _ in range(6)]
    points = clouds[2]
    copy = {
        "same": points,
        "99%": points[5:],
        "50%": points[::2],
        "rounded": points.round(2),
        "jittered": points + rng.normal(0, 0.005, points.shape),
        "stray": np.vstack([points, [30, 0, 0]]),
    }[edit]
    copy = move(rng, copy) if moved else copy
    assert groups_of([*clouds, copy]) == [0, 1, 2, 3, 4, 5, 2]
    stored = np.stack([leaks.sketch_object(p) for p in clouds[:3]])
    files = [copy, clouds[4]]
    matches = leaks.match_copies([leaks.sketch_object(p) for p in files], files.__getitem__, stored)
    assert matches.tolist() == [2, -1]


def test_other_samples_of_one_surface_are_no_copies():
    rng = np.random.default_rng(0)
    clouds = [ellipsoid(rng, count, spread=0) for count in (60, 60, 70, 256, 256, 5000, 5000)]
    clouds += [rng.random((256, 3)) * (1, 0, 0) for _ in range(5)]
    assert groups_of(clouds) == list(range(12))


def test_stretched_vertices_of_one_template_are_no_copies():
    points = ellipsoid(np.random.default_rng(0))
    assert groups_of([points, points * (1.03, 1, 1)]) == [0, 1]


def test_empty_lists_and_single_points():
    assert groups_of([]) == [] and overlaps_of([]) == []
    clouds = [np.zeros((1, 3)), ellipsoid(np.random.default_rng(0)) * 3]
    assert groups_of(clouds) == [0, 1] and overlaps_of(clouds) == []


def test_rooms_with_one_floor_share_nothing_but_their_copies_do():
    rng = np.random.default_rng(0)
    clouds = [room(rng) for _ in range(24)]
    clouds += [clouds[3].round(3)[::3], move(rng, clouds[7])]
    pairs = [(overlap.first, overlap.second, overlap.moved) for overlap in overlaps_of(clouds)]
    assert pairs == [(3, 24, False), (7, 25, True)]


def test_overlapping_tiles_have_shares_and_masks():
    points = room(np.random.default_rng(0), 20000)
    y = points[:, 1]
    tiles = [points[y < 3], points[(y > 2) & (y < 4)], points[y >= 4]]
    (overlap,) = overlaps_of(tiles)
    assert overlap[:4] == pytest.approx((0, 1, 1 / 3, 1 / 2), abs=0.08)
    stored = leaks.sketch_scan(tiles[1])
    for other in (tiles[1], stored):
        mask = leaks.shared_mask(tiles[0], other, overlap)
        assert mask[tiles[0][:, 1] > 2.01].all() and not mask[tiles[0][:, 1] < 1.7].any()
    files = tiles[::2]
    matches = leaks.match_overlaps(
        [leaks.sketch_scan(p) for p in files], files.__getitem__, [stored]
    )
    assert [match[:2] for match in matches] == [(0, 0)]


@pytest.mark.parametrize(("reach", "count"), [(1.5, 1), (0, 0)])
def test_diagonal_strips_on_a_map_share_surface_unless_they_only_touch(reach, count):
    rng = np.random.default_rng(0)
    first, second = room(rng, 8000), room(rng, 8000)
    strips = [first[first[:, 0] - first[:, 1] < reach], second[second[:, 0] >= second[:, 1]]]
    assert len(overlaps_of([strip + np.array([7e5, 6e6, 0]) for strip in strips])) == count


@pytest.mark.parametrize("count", [800, 512])
def test_clouds_thinned_from_one_each_in_its_own_way_are_copies(count):
    rng = np.random.default_rng(count)
    sides = [(1, 0.7, 0.4), (1, 1, 0.1), (1, 0.2, 0.2), (1, 0.9, 0.8)]
    originals = [rng.random((1024, 3)) ** 2 * side for side in sides]
    clouds = [
        rng.permutation(points)[:count] @ Rotation.random(rng=rng).as_matrix() + rng.normal(size=3)
        for points in originals
        for _ in range(4)
    ]
    groups = leaks.group_copies([*map(leaks.sketch_object, clouds)], clouds.__getitem__)
    assert groups.tolist() == np.arange(0, 16, 4).repeat(4).tolist()
