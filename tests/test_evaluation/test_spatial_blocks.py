"""The verdict on scenes, the models that vote, and the map of errors."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from scenes import FOLDER, room, write_las, write_scans
from scipy import stats
from sklearn.metrics import confusion_matrix, jaccard_score
from support import read

from pcssl import apis
from pcssl.evaluation.metrics.blocks import block_counts, spatial_blocks
from pcssl.evaluation.metrics.error_maps import decode_raster, error_map
from pcssl.evaluation.statistics.bootstrap import compare_blocks
from pcssl.evaluation.statistics.verdict import verdict_on_blocks, verdict_on_forest
from pcssl.models.tasks import Labelling, SemanticSegmentation
from pcssl.runtime.files import write_json
from pcssl.visualization.error_panel import _draw_errors

RECIPE = "semantic_segmentation/folder"


def answers(rng, truth, error_rate):
    """`[blocks, points]`. Errors come in patches: each block has a rate of its own."""
    rates = rng.uniform(0, 2 * error_rate, (len(truth), 1))
    return np.where(rng.random(truth.shape) < rates, (truth + 1) % 3, truth)


def counted(truth, predicted):
    codes = truth * 3 + predicted
    return [block_counts(np.bincount(row, minlength=9).reshape(3, 3)) for row in codes]


def miou(truth, predicted):
    return 100 * jaccard_score(truth, predicted, labels=np.unique(truth), average="macro")


def test_the_comparison_agrees_with_scipys_bootstrap_of_scikit_learns_miou():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, (30, 40), p=[0.7, 0.2, 0.1])
    first, second = answers(rng, truth, 0.1), answers(rng, truth, 0.2)

    def gain(blocks):
        true = truth[blocks].ravel()
        return miou(true, first[blocks].ravel()) - miou(true, second[blocks].ravel())

    oracle = stats.bootstrap([np.arange(30)], gain, n_resamples=400, method="basic", rng=rng)
    result = compare_blocks([counted(truth, first)], [counted(truth, second)])
    assert result.score == pytest.approx(miou(truth.ravel(), first.ravel()))
    assert result.other == pytest.approx(miou(truth.ravel(), second.ravel()))
    assert result.margin == pytest.approx(2.08 * oracle.standard_error, rel=0.1)
    assert (result.blocks, result.points) == (30, 1200)


@pytest.mark.parametrize("blocks", [6, 40])
def test_equally_good_models_differ_clearly_in_about_one_run_of_twenty(blocks):
    rng, clear = np.random.default_rng(0), 0
    for _ in range(300):
        truth = rng.integers(3, size=(blocks, 300))
        first, second = ([counted(truth, answers(rng, truth, 0.2))] for _ in range(2))
        clear += "no clear difference" not in verdict_on_blocks(first, second, "")
    assert 5 <= clear <= 25


@pytest.mark.parametrize(
    ("shape", "rates", "of_pretraining", "of_forest"),
    [
        ((64, 200), (0.1, 0.2), "Pre-training helped", "The model beats"),
        ((64, 200), (0.2, 0.1), "Pre-training did harm", "The model is worse"),
        ((64, 200), (0, 0), "Pre-training made no clear", "The model is not clearly"),
        ((5, 200), (0, 0.4), "There are too few", "There are too few"),
        ((1, 200), (0, 0.4), "There are too few", "There are too few"),
        ((10, 2), (0, 0), "There are too few", "There are too few"),
    ],
)
def test_the_sentence_fits_the_evidence(shape, rates, of_pretraining, of_forest):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=shape)
    model, other = ([counted(truth, answers(rng, truth, rate))] for rate in rates)
    assert verdict_on_blocks(model, other, "from scratch").startswith(of_pretraining)
    assert verdict_on_forest(model, other).startswith(of_forest)


def test_a_gain_in_one_block_is_not_clear_however_many_points_it_has():
    truth = np.random.default_rng(0).integers(3, size=(20, 5000))
    worse = np.r_[(truth[:1] + 1) % 3, truth[1:]]
    assert "no clear" in verdict_on_blocks([counted(truth, truth)], [counted(truth, worse)], "")


def test_seeds_share_their_blocks_and_folds_add_theirs():
    rng = np.random.default_rng(0)
    truths = [rng.integers(3, size=(blocks, 50)) for blocks in (8, 12)]
    model, other = ([counted(t, answers(rng, t, 0.2)) for t in truths] for _ in range(2))
    assert compare_blocks(model[:1] * 3, other[:1] * 3) == pytest.approx(
        compare_blocks(model[:1], other[:1])
    )
    assert compare_blocks(model, other).blocks == 20


@pytest.mark.parametrize(
    ("sides", "scenes", "count"),
    [((1000, 1000), 2, 32), ((1000, 1000), 100, 1), ((40, 40), 1, 4), ((150, 1), 1, 8)],
)
def test_blocks_cover_a_scene_and_are_at_least_32_voxels_long(sides, scenes, count):
    xy = np.random.default_rng(0).random((20_000, 2)) * sides + 5e6
    xy[0] += 1e5  # an outlier
    blocks = spatial_blocks(xy, 0.5, scenes)
    assert len(blocks) == count and sorted(np.concatenate(blocks)) == list(range(len(xy)))
    boxes = [np.ptp(xy[rows[rows > 0]], axis=0) for rows in blocks]
    assert min(map(max, boxes)) > 16 and sum(map(np.prod, boxes)) <= np.prod(sides)


def test_the_map_shows_errors_where_they_are():
    points = np.random.default_rng(0).random((50_000, 3)) * (200, 100, 1)
    truth = np.where(points[:, 1] > 75, -1, 0)
    predicted = (points[:, 0] > 150).astype(int)
    found = error_map(points + 5e6, truth, predicted)
    errors = decode_raster(found["errors"])
    y, x = (np.indices(errors.shape) + 0.5) * found["cell"]
    assert np.nanmax(errors[x < 148]) == 0 and np.nanmin(errors[x > 152]) == 1
    assert np.isnan(errors[y > 77]).all() and np.isfinite(errors[y < 73]).mean() > 0.95
    assert found["wrong"] == ((points[:, 0] > 150) & (points[:, 1] <= 75)).sum()


@pytest.mark.parametrize("count", [1, 5, 20_000])
def test_a_few_labels_are_drawn_as_markers_in_their_places(count):
    points = np.random.default_rng(0).random((count, 3)) * 100
    truth, axes = np.where(np.arange(count) < 5, 0, -1), Figure().subplots()
    scene = error_map(points, truth, (np.arange(count) == 0).astype(int))
    _draw_errors(axes, scene | {"scene": "a.las"})
    assert axes.get_title().endswith(f"1 of {min(count, 5)} points wrong")
    if count > 5:
        right, wrong = (markers.get_offsets() for markers in axes.collections)
        assert len(right) == 4 and np.abs(wrong - points[0, :2]).max() < 2 * scene["cell"]


def test_a_run_scores_each_member_and_says_how_the_model_compares(tmp_path, monkeypatch, log):
    scored = []

    def always(scene, window):
        scored.append(scene.fields["label"])
        return Labelling(np.ones(len(scene), np.int16))

    monkeypatch.setattr(SemanticSegmentation, "members", lambda task: {"forest": always})
    panels = ("class_scores", "confusion_matrix", "error_map")
    monkeypatch.setattr(SemanticSegmentation, "panels", panels)
    monkeypatch.setattr(SemanticSegmentation, "feature_panels", ())
    options = FOLDER | {"explain": True, "model.type": "SemanticSegmentation"}
    run, data = tmp_path / "run", write_scans(tmp_path / "data")
    metrics = apis.train(RECIPE, data=data, work_dir=run, cfg_options=options)

    (labels,) = scored
    details = read(run / "scratch/details.json")
    counts = confusion_matrix(labels[labels >= 0], np.ones((labels >= 0).sum(), int))
    assert metrics["forest/mIoU"] == pytest.approx(
        100 * counts.sum(1)[1] / counts.sum() / len(counts)
    )
    assert np.sum(details["blocks"], axis=0)[1].tolist() == np.sum(details["confusion"], 1).tolist()
    sentence = f"mIoU {metrics['mIoU']:.1f} against {metrics['forest/mIoU']:.1f} for the forest"
    page = (run / "report.html").read_text()
    assert sentence in log.records[-1].message and sentence in page
    assert {"Confusion matrix", "Map of errors"} <= set(re.findall("<h2>(.*)</h2>", page))

    # A stage that was scored without blocks still gets its report.
    for key in ("blocks", "members", "error_maps"):
        del details[key]
    write_json(run / "scratch/details.json", details)
    (run / "report.html").unlink()
    apis.train(RECIPE, data=data, resume=run, cfg_options=options)
    assert "Map of errors" not in (run / "report.html").read_text()


@pytest.mark.usefixtures("no_report")
def test_one_held_out_tile_is_enough_for_a_verdict_on_pretraining(tmp_path, log):
    for split, first in (("train", 0), ("test", 8)):
        rooms = [room(first + number, 400) for number in range(8)]
        points = np.vstack([cloud + np.array([12 * n, 0, 0]) for n, (cloud, _) in enumerate(rooms)])
        write_las(tmp_path / f"data/{split}/tile.las", points, np.hstack([c for _, c in rooms]))
    options = FOLDER | {"explain": True, "voxel_size": 0.25}
    for recipe, name, key, control in (
        ("masked_scene_contrast/folder", "pre", "linear/mIoU", "linear/untrained_mIoU"),
        (RECIPE, "run", "mIoU", "scratch/mIoU"),
    ):
        metrics = apis.train(
            recipe,
            data=tmp_path / "data",
            work_dir=tmp_path / name,
            pretrained=tmp_path / "pre/final.pth" if name == "run" else None,
            cfg_options=options,
        )
        scores = re.escape(f"mIoU {metrics[key]:.1f} against {metrics[control]:.1f}")
        sentence = (
            rf"Pre-training [a-z ]+: {scores} [a-z, ]+ [\d.]+ points, on 8 held-out blocks\.$"
        )
        assert re.search(sentence, log.records[-1].message)
