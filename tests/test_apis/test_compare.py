import csv
import shutil

import pytest
from support import CLASSIFY, read, refusal

from pcssl import CONFIGS_DIR, apis
from pcssl.cli import main

AWKWARD = "=a|b_100%"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pcssl.engine.experiment.run.report_run", lambda *args: None)
        apis.train(CLASSIFY, work_dir=folder / "plain", seeds=[0, 1])
        options = {"label_fraction": 0.5, "model.head.dropout": 0.1}
        apis.train(CLASSIFY, work_dir=folder / AWKWARD, seeds=[0, 1], cfg_options=options)
    return folder


def printed(capsys, *args):
    capsys.readouterr()
    assert main([str(arg) for arg in args]) == 0
    return capsys.readouterr()


def test_markdown_has_the_scores_and_exactly_what_differs(runs, capsys):
    lines = printed(capsys, "compare", runs / "plain", runs / AWKWARD).out.splitlines()
    metrics = read(runs / "plain/metrics.json")
    assert [cell.strip() for cell in lines[2].split("|")[1:3]] == [
        "plain",
        f"{metrics['accuracy']:.1f} ± {metrics['accuracy/std']:.1f}",
    ]
    assert lines[3].startswith(r"| =a\|b_100% ")
    assert lines[5:] == [
        "The protocols differ, so the scores may not be comparable:",
        r"- label_fraction: (not set) in plain; 0.5 in =a\|b_100%",
        "",
        "The recipes differ:",
        r"- model.head.dropout: 0.3 in plain; 0.1 in =a\|b_100%",
    ]


def test_csv_is_exact_and_holds_no_formula(runs, capsys):
    result = printed(capsys, "compare", runs / "plain", runs / AWKWARD, "--format", "csv")
    plain, awkward = csv.DictReader(result.out.splitlines())
    assert (plain.pop("run"), awkward["run"]) == ("plain", f"'{AWKWARD}")
    assert {key: float(value) for key, value in plain.items()} == read(runs / "plain/metrics.json")
    assert "label_fraction" in result.err


def test_latex_is_escaped_and_the_differences_are_comments(runs, capsys):
    text = printed(capsys, "compare", runs / "plain", runs / AWKWARD, "--format", "latex").out
    table, _, rest = text.partition(r"\end{tabular}")
    assert r"=a\textbar{}b\_100\%" in table and r"$\pm$" in table and r"{lrr}" in table
    assert all(line.startswith("%") for line in rest.splitlines() if line)


def test_other_kinds_of_run_compare_too(runs, tiny_run, tmp_path):
    apis.test(CLASSIFY, runs / "plain/final.pth", work_dir=tmp_path / "scored")
    shutil.copytree(runs / "plain", tmp_path / "copy")
    assert apis.compare(runs / "plain", tmp_path / "copy").differences() == [
        "The protocols are the same.",
        "",
        "The recipes are the same.",
    ]
    mixed = apis.compare(tmp_path / "copy", tiny_run)
    assert mixed.protocol["evaluation"] == ["ClassificationProtocol", "ProbeProtocol"]
    assert mixed.recipe["model.type"] == ["Classification", "FeatureAlignment"]
    assert "checkpoint" in apis.compare(tmp_path / "copy", tmp_path / "scored").recipe


def test_each_case_gets_a_row(tmp_path, no_report):
    for name, fraction in (("one", 0.5), ("two", 1.0)):
        cases = dict(a={}, b=dict(label_fraction=fraction))
        apis.train(CLASSIFY, work_dir=tmp_path / name, cfg_options={"cases": cases})
    sweep, metrics = apis.compare(tmp_path / "one"), read(tmp_path / "one/metrics.json")
    assert sweep.names == ["one/a", "one/b"]
    assert [row["accuracy"] for row in sweep.metrics] == [metrics[f"{c}/accuracy"] for c in "ab"]
    assert sweep.table("csv").splitlines()[0].startswith("run,accuracy,")
    both = apis.compare(tmp_path / "one", tmp_path / "two")
    assert both.protocol == {"label_fraction": ["(not set)", 0.5, "(not set)", 1.0]}
    assert both.recipe == {}
    options = {"cases": cases}
    apis.test(CLASSIFY, tmp_path / "two/final.pth", work_dir=tmp_path / "t", cfg_options=options)
    scored = apis.compare(tmp_path / "t")
    assert (scored.names, scored.metrics) == (["t/a"], [read(tmp_path / "t/metrics.json")])


def test_a_folder_without_results_is_refused(runs, capsys, tmp_path):
    assert "is not a run folder" in refusal(capsys, "compare", tmp_path)
    shutil.copy(runs / "plain/run.json", tmp_path)
    assert "--resume" in refusal(capsys, "compare", tmp_path)


def test_list_shows_everything_with_a_line_about_it(capsys):
    text, shipped = printed(capsys, "list").out, apis.shipped()
    assert all(
        name in text for name in ("crosspoint", "PointNeXt", "ScanObjectNN", "point_mae/shapenet")
    )
    assert len(shipped["configs"]) == len(list(CONFIGS_DIR.glob("[!_]*/[!_]*.py")))
    assert all(
        line.endswith(".")
        for kind in ("methods", "datasets", "configs")
        for line in shipped[kind].values()
    )
    assert "Datasets:" not in printed(capsys, "list", "methods").out
