import runpy

import pytest
from shapes import write_small_modelnet
from support import ROOT, SMALL_BACKBONE, read

from pcssl import io
from pcssl.datasets import ProceduralShapes
from pcssl.runtime.files import write_json

SCRIPT = runpy.run_path(str(ROOT / "benchmarks/leaderboard.py"))


def test_the_table_has_each_runs_scores_and_a_second_call_trains_nothing(tmp_path, no_report):
    write_small_modelnet(tmp_path)
    main = SCRIPT["main"]
    arguments, out = (
        [str(tmp_path), str(tmp_path / "out"), "--only", "rotation3d"],
        tmp_path / "out",
    )
    small = {"model.backbone": SMALL_BACKBONE, "train_cfg.max_epochs": 1}
    small["evaluation.probes.few_shot"] = dict(type="FewShotProbe", episodes=2)
    main(arguments, **small)
    scores, table = read(out / "rotation3d/metrics.json"), (out / "leaderboard.md").read_text()
    for probe in ("linear", "knn", "few_shot"):
        own, control = scores[f"{probe}/accuracy"], scores[f"{probe}/untrained_accuracy"]
        assert f"{own:.1f} ({control:.1f})" in table
    kept = [out / "rotation3d.json", out / "rotation3d/main/final.pth"]
    written = [path.stat().st_mtime_ns for path in kept]
    main(arguments, **small)
    assert [path.stat().st_mtime_ns for path in kept] == written
    assert (out / "leaderboard.md").read_text() == table


def test_seeds_give_students_interval_and_rows_are_ordered_by_their_means(tmp_path):
    runs = {"a": ("a", 90), "b": ("b", 89), "b-seed1": ("b", 91), "b-seed2": ("b", 93)}
    for file, (name, score) in runs.items():
        scores = {"linear/accuracy": score, "linear/untrained_accuracy": 80}
        write_json(tmp_path / f"{file}.json", dict(name=name, uses="", seconds=60) | scores)
    write_json(tmp_path / "c.json", dict(name="c", seconds=1))  # unfinished
    first, second = SCRIPT["table"](SCRIPT["finished"](tmp_path)).splitlines()[2:]
    assert "91.0 ± 5.0 (80.0)" in first and "90.0 (80.0)" in second  # 4.303 × 2 / √3


def test_the_probe_on_real_objects_weighs_each_class_the_same(tiny_run, tmp_path):
    shapes = ProceduralShapes(train_size=24, num_points=64)
    first, second = shapes[0].cloud, shapes[1].cloud
    for name, cloud in (("Car", first), ("Van", second)):
        for copy in range(2):
            io.write(tmp_path / f"all/{name}/{copy}.ply", cloud)
    truth = {"0.ply": "Car", "1.ply": "Car", "2.ply": "Car", "3.ply": "Van"}
    for name in truth:
        io.write(tmp_path / "test" / name, first)
    write_json(tmp_path / "truth.json", truth)
    found = SCRIPT["kitti_probe"](tiny_run / "final.pth", tmp_path)
    assert found == pytest.approx({"kitti/accuracy": 50, "kitti/untrained_accuracy": 50})
