"""Which side each file is on. Copies of one cloud are never on two."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from pcssl.runtime.randomness import derive_seed

from .survey import Survey

# The side of a file that would be trained on, were it not a copy of a held-out one.
LEFT_OUT = ""
_PRECEDENCE = ("test", "val", "train")


def assign_sides(
    survey: Survey, test_share: float, seed: int, learned: Collection[str] | None = None
) -> list[str]:
    """`train`, `val`, `test` or `LEFT_OUT` for each readable file.

    Args:
        learned: The digests of what a finished model was trained on. It is never held out, and
            without a given split all else is.
    """
    sides = [entry.split or "train" for entry in survey.entries]
    clouds = survey.members()

    def move(moved: Iterable[list[int]], side: str) -> None:
        for members in moved:
            for index in members:
                sides[index] = side

    if set(sides) <= {"train"}:
        drawn = hold_out(survey, clouds, test_share, f"test {seed}")
        move(drawn if learned is None else clouds, "test")
    if learned is not None:
        seen = [own for own in clouds if any(survey.facts[i].digest in learned for i in own)]
        move(seen, "train")
    for members in clouds:
        side = min((sides[index] for index in members), key=_PRECEDENCE.index)
        for index in members:
            sides[index] = side if sides[index] == side else LEFT_OUT
    return sides


def hold_out(
    survey: Survey, clouds: Iterable[list[int]], share: float, seed: str
) -> list[list[int]]:
    """That share of each class: at least one cloud, and never its last.

    The draw follows from the points, so renaming or moving files does not change it.
    """
    by_class = defaultdict(list)
    for members in clouds:
        if len(labels := survey.labels_of(members)) == 1:  # a disputed cloud cannot be scored
            by_class[labels.pop()].append(members)
    held = []
    for own in by_class.values():
        own.sort(
            key=lambda members: min(derive_seed(seed, survey.facts[i].digest) for i in members)
        )
        held += own[: min(len(own) - 1, max(1, round(share * len(own)))) if share else 0]
    return held
