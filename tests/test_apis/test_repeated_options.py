"""No value on a command line is dropped."""

import pytest

from pcssl.cli import build_parser, main


def parse(line):
    return build_parser().parse_args(line.split())


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train c --work-dir=a --work-dir=b", "--work-dir"),
        ("train c --launcher none --launcher slurm", "--launcher"),  # the first is the default
        ("train c --resume --resume run", "--resume"),
        ("train c --keep-size --no-keep-size", "--no-keep-size"),
        ("train c --cfg-options a=1 a=2", "sets a to 1 and then to 2"),
        ("train c --cfg-options a=1 --cfg-options a=2", "sets a to 1 and then to 2"),
        ("test c m --work-dir a --work-dir b", "--work-dir"),
        ("predict m p --out a --out b", "--out"),
        ("process a b --downsample 5 --downsample 6", "--downsample"),  # within a group
        ("search e q --checkpoint m -k 1 --top 2", "--top"),
    ],
)
def test_a_second_value_is_refused(capsys, line, named):
    with pytest.raises(SystemExit, match="2"):
        parse(line)
    message = capsys.readouterr().err.splitlines()[-1]
    assert named in message and "Leave one out" in message


def test_lists_add_up():
    args = parse("train c --seeds 0 1 --cfg-options a=1 --seeds 2 --cfg-options b=[2,3]")
    assert (args.seeds, args.cfg_options) == ([0, 1, 2], {"a": 1, "b": [2, 3]})


def test_the_launcher_that_a_script_passes_may_be_repeated():
    assert parse("train c --launcher pytorch --launcher pytorch").launcher == "pytorch"


@pytest.mark.parametrize("option", ["field=other", "out=other.ply", "overwrite=True"])
def test_the_options_of_predict_cannot_replace_its_own_arguments(option, capsys):
    line = f"predict final.pth scan.ply --out labelled.ply --field label --options {option}"
    assert main(line.split()) == 1
    assert f"{option.partition('=')[0]} has an argument of its own" in capsys.readouterr().err
