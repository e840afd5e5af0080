import runpy

import numpy as np
from support import ROOT, SMALL_BACKBONE, read

from pcssl.datasets import ProceduralShapes


def test_the_table_has_each_runs_scores_and_a_second_call_trains_nothing(tmp_path, no_report):
    for split in ("train", "test"):
        shapes = ProceduralShapes(split=split, train_size=120, test_size=24, num_points=32)
        points = [shapes[index].cloud.points for index in range(len(shapes))]
        np.savez(tmp_path / f"{split}.npz", points=points, labels=shapes.labels)
    main = runpy.run_path(str(ROOT / "benchmarks/leaderboard.py"))["main"]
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
