"""Comparing a run that was broken off with one that was not."""

from pathlib import Path

from pcssl.checkpoint import Checkpoint


def require_same_run(first: Path, second: Path) -> str:
    """Exit unless all weights, curves and scores agree bit for bit. Returns what was compared."""
    tensors = 0
    for path in sorted(first.rglob("*")):
        other = second / path.relative_to(first)
        if path.name == "final.pth":
            ours, theirs = (Checkpoint.load(file).state_dict for file in (path, other))
            same = ours.keys() == theirs.keys() and all(ours[k].equal(theirs[k]) for k in ours)
            tensors += len(ours)
        elif path.name in ("history.json", "metrics.json", "details.json"):
            same = path.read_bytes() == other.read_bytes()
        else:
            continue
        if not same:
            raise SystemExit(f"{other} differs from {path}")
    if not tensors or not (second / "report.html").exists():
        raise SystemExit(f"{first} or {second} is not finished")
    return f"{tensors} tensors, all curves and all scores are the same bit for bit"
