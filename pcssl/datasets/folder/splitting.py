"""Which files are trained on and which are held out, so that nothing leaks between them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from pcssl.runtime.randomness import derive_seed

from .index import FolderIndex, IndexedFile
from .learned import MAX_SHARED, LearnedFiles
from .parts import Part

# The split of a file that is neither trained on nor scored, such as a copy of a held-out one.
LEFT_OUT = ""
_PRECEDENCE = ("test", "val", "train")
# Scans that share more are drawn together. Below it, only the shared points go unscored.
_MIN_OVERLAP_TO_JOIN = 0.5

Splits = dict[str, list[Part]]


def assign_splits(
    index: FolderIndex, test_share: float | None, seed: int, learned: LearnedFiles
) -> Splits:
    """The parts in `train`, `val`, `test` and `LEFT_OUT`.

    Args:
        test_share: Held out if the user has given no split. None holds out all that is not learned.
    """
    splits: Splits = {name: [] for name in (*_PRECEDENCE, LEFT_OUT)}
    files = sorted(index.files, key=lambda file: _priority(file, file.split or "train"))
    if index.parser.reads_scans:
        files = _distinct(files, splits[LEFT_OUT])
    holds_out_every_object = test_share is None and not index.parser.reads_scans
    if not index.has_labels and not holds_out_every_object and not any(f.split for f in files):
        return splits | {"train": [Part(file) for file in files]}

    is_given = any(file.is_labelled and file.split in ("val", "test") for file in files)
    clusters, learned_share = index.clusters(), defaultdict[int, float](float)
    for cluster, share in zip(clusters, learned.shares, strict=True):
        learned_share[cluster] = max(share, learned_share[cluster])
    free: list[Part] = []
    for file in files:
        part, share = Part(file), learned_share[clusters[file.number]]
        if share == 1:
            splits["train"].append(part)
        elif share and not learned.shares[file.number]:  # a copy of a partly learned scan
            splits[LEFT_OUT].append(part)
        else:
            if share:
                splits["train"].append(part.strip(0.0, share))
                part = part.strip(share, 1.0)
            is_free = not is_given and (file.is_labelled or holds_out_every_object)
            (free if is_free else splits[file.split or "train"]).append(part)

    taught = [part for part in splits["train"] if part.file.is_labelled]
    is_last_scan = index.parser.reads_scans and test_share and len(free) == 1 and taught
    if test_share is None or is_last_scan:
        splits["test"] += free
    else:
        taught = [] if index.parser.reads_scans else taught
        for name, parts in hold_out(index, free, test_share, f"test {seed}", taught).items():
            splits[name] += parts
    _keep_clusters_together(index, splits)
    for name, earlier in (("val", ["train"]), ("test", ["train", "val"])):
        sources = [part for split in earlier for part in splits[split]]
        splits[name], covered = without_shared_points(index, splits[name], sources, learned)
        splits[LEFT_OUT] += covered
    return splits


def _priority(file: IndexedFile, split: str) -> tuple[bool, int]:
    """Labels first: an unlabelled file in `test` must not take a labelled one out of training."""
    return not file.is_labelled, _PRECEDENCE.index(split)


def _distinct(files: Iterable[IndexedFile], left_out: list[Part]) -> list[IndexedFile]:
    """The first file of each set of points. A repeated scan would only be trained on twice."""
    firsts: dict[str, IndexedFile] = {}
    for file in files:
        if firsts.setdefault(file.info.digest, file) is not file:
            left_out.append(Part(file))
    return list(firsts.values())


def _keep_clusters_together(index: FolderIndex, splits: Splits) -> None:
    """Leave out the copies of a held-out file, and what else of its group is in another split."""
    clusters, members = index.clusters(), defaultdict(list)
    for name in _PRECEDENCE:
        for part in splits[name]:
            members[clusters[part.file.number]].append((name, part))
    left_out = set()
    for placed in members.values():
        placed.sort(key=lambda pair: _priority(pair[1].file, pair[0]))
        split, kept = placed[0][0], dict[int, IndexedFile]()
        for name, part in placed if split != "train" else ():
            file = part.file
            if name == split:
                kept.setdefault(index.originals[file.number], file)
            # The strips of one scan are in different splits on purpose.
            if kept.get(index.originals[file.number]) is not file and part.is_whole:
                left_out.add(part)
    for name in _PRECEDENCE:
        splits[LEFT_OUT] += [part for part in splits[name] if part in left_out]
        splits[name] = [part for part in splits[name] if part not in left_out]


def hold_out(
    index: FolderIndex, parts: list[Part], share: float, seed: str, taught: Sequence[Part] = ()
) -> Splits:
    """Divide labelled parts into `train` and `test`, and keep each cluster in one of them.

    `test` gets `share` of each stratum: at least one cloud, and never the last. The draw follows
    from the points, so renaming or moving files does not change it.

    Args:
        taught: Further parts, which count towards the strata but must be trained on.
    """
    if not share or not parts:
        return {"train": parts, "test": []}
    cluster_of, clusters = index.clusters(_MIN_OVERLAP_TO_JOIN), defaultdict(list)
    for part in parts:
        clusters[cluster_of[part.file.number]].append(part)
    if index.parser.reads_scans and len(clusters) == 1:
        return _hold_out_strip(index, parts, share)

    # One stratum for each distinct cloud, however many copies it has.
    labels = {index.originals[p.file.number]: p.file.label for p in [*taught, *parts][::-1]}
    strata = dict(zip(labels, index.label_reader.strata([*labels.values()], share), strict=True))
    copies = {index.originals[files[0].number]: files for files in index.copies()}
    candidates = []
    for members in clusters.values():
        clouds = {index.originals[part.file.number] for part in members}
        if any(index.is_disputed(copies.get(cloud, ())) for cloud in clouds):
            for cloud in clouds:
                del strata[cloud]
            continue
        lot = min(derive_seed(seed, part.file.info.digest) for part in members)
        candidates.append((lot, Counter(strata[cloud] for cloud in clouds), members))
    candidates.sort(key=lambda candidate: candidate[0])
    chosen = _choose([counts for _, counts, _ in candidates], Counter(strata.values()), share)
    held = {part for place in chosen for part in candidates[place][2]}
    return {
        "train": [part for part in parts if part not in held],
        "test": [part for part in parts if part in held],
    }


def _choose(
    clusters: Sequence[Counter[Hashable]], sizes: Counter[Hashable], share: float
) -> set[int]:
    """The places of the clusters to hold out. Each has its number of clouds by stratum."""
    quotas = {key: min(size - 1, max(1, round(share * size))) for key, size in sizes.items()}
    held, chosen = Counter[Hashable](), set[int]()

    def take_if(place: int, is_wanted: bool) -> None:
        counts = clusters[place]
        if is_wanted and all(held[key] + count < sizes[key] for key, count in counts.items()):
            chosen.add(place)
            held.update(counts)

    for place, counts in enumerate(clusters):  # whatever brings the counts nearer to the quotas
        gaps = [(quotas[key] - held[key], count) for key, count in counts.items()]
        take_if(place, sum(abs(gap - count) - abs(gap) for gap, count in gaps) < 0)
    # Where every cluster is far above the quota, the smallest is better than none.
    for place in sorted(range(len(clusters)), key=lambda place: clusters[place].total()):
        take_if(place, not any(held[key] for key in clusters[place]))
    return chosen


def _hold_out_strip(index: FolderIndex, parts: list[Part], share: float) -> Splits:
    """All scans show one site: hold out a strip of the largest, and cut it out of the others."""
    if len(parts) > 1 and any(part.file.group for part in parts):
        return {"train": parts, "test": []}
    largest = max(parts, key=lambda part: (part.file.info.vertices, part.file.info.digest))
    first, end = largest.shares
    cut = round(end - share * (end - first), 6)
    strip, original = largest.strip(cut, end), index.originals[largest.file.number]
    others = [part for part in parts if part is not largest]
    copies = [part for part in others if index.originals[part.file.number] == original]
    others, covered = without_shared_points(index, [p for p in others if p not in copies], [strip])
    return {
        "train": [largest.strip(first, cut), *others],
        "test": [strip],
        LEFT_OUT: copies + covered,
    }


def without_shared_points(
    index: FolderIndex,
    parts: Sequence[Part],
    sources: Sequence[Part],
    learned: LearnedFiles | None = None,
) -> tuple[list[Part], list[Part]]:
    """`parts` less the points of labelled `sources`, and those of which too little is left."""
    sources_by_file, overlaps = defaultdict(list), defaultdict(list)
    for source in sources:
        if source.file.is_labelled:
            sources_by_file[source.file.number].append(source)
    for overlap in index.overlaps:
        for number, other in ((overlap.first, overlap.second), (overlap.second, overlap.first)):
            overlaps[number].append((overlap, other))
    kept, covered = [], []
    for part in parts:
        shared: list = list(learned.overlaps.get(part.file.number, ())) if learned else []
        for overlap, other in overlaps[part.file.number]:
            for source in sources_by_file[other]:
                # The source may already lack this very part.
                if not any(lacked is part for _, lacked in source.without):
                    shared.append((overlap, source))
        reduced = replace(part, without=(*part.without, *shared))
        left = reduced.unshared().mean() if shared and part.file.is_labelled else 1
        if left < 1 - MAX_SHARED:
            covered.append(part)
        else:
            kept.append(part if left == 1 else reduced)
    return kept, covered


def also_holding_out(splits: Splits, other: Splits) -> Splits:
    """What `other` does not train on moves to `test`, where it is not scored either."""
    ends = {part.file.info.digest: part.shares[0] for part in other["val"] + other["test"]}
    train, test = [], list(splits["test"])
    for part in splits["train"]:
        first, end = part.shares
        if (cut := min(end, ends.get(part.file.info.digest, end))) > first:
            train.append(part.strip(first, cut))
        if cut < end:
            test.append(Part(replace(part.file, label=None), (max(first, cut), end)))
    return splits | {"train": train, "test": test}
