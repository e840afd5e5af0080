"""A plan's stages, each with its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint, DamagedError
from pcssl.datasets import PointDataset
from pcssl.evaluation import Protocol, SupervisedProtocol, build_protocol
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import read_json, write_json
from pcssl.runtime.progress import logger

from ..plan.stages import Stage, first_trials
from .data_manifest import check_ranks_have_same_data, describe_data
from .preflight import check_stage
from .pretrained import load_pretrained
from .trainer import stage_dataset


@dataclass(frozen=True, eq=False)
class StageJob:
    stage: Stage
    dataset: PointDataset
    protocol: Protocol | None
    seen: int  # how many scored clouds are also in the training data
    pretraining_overlap: str = ""  # a sentence, if some were in the pre-training data

    @classmethod
    def prepare(cls, stage: Stage) -> "StageJob":
        dataset, config = stage_dataset(stage), stage.config
        if not config["evaluation"]:
            return cls(stage, dataset, None, 0)
        protocol = build_protocol(config["evaluation"], config["preprocessing"])
        protocol.check(config["model"], dataset)
        overlap, source = "", config["pretrained"]
        # An earlier stage of this run has no checkpoint yet, and holds out the same files.
        is_outside = source and not Path(source).is_relative_to(stage.run_folder.resolve())
        if is_outside and stage.name != CONTROL and protocol.test is not None:
            overlap = describe_pretraining_overlap(protocol.test, load_pretrained(source))
        return cls(stage, dataset, protocol, protocol.count_seen(dataset), overlap)

    @property
    def scored(self) -> PointDataset | None:
        return self.protocol.test if self.protocol else None

    def is_finished(self) -> bool:
        """Call it on rank 0. A scored stage is finished even if its weights have been deleted."""
        final = self.stage.final_file
        if not final.exists():
            return self.stage.metrics_file.exists()
        try:
            Checkpoint.load(final)
        except DamagedError:
            logger.warning(f"Warning: {final} is damaged, so its stage is not finished.")
            return False
        return True

    def is_scored(self) -> bool:
        """Call it on rank 0."""
        return self.scored is None or self.stage.metrics_file.exists()

    def score(self) -> dict[str, float]:
        stage, protocol = self.stage, self.protocol
        if protocol is None or self.scored is None:
            return {}
        if not on_main(stage.metrics_file.exists):
            logger.info(f"{stage.title}: scoring on {self.scored}")
            scores = protocol.score(Checkpoint.load(stage.final_file), str(stage.final_file))
            if isinstance(protocol, SupervisedProtocol) and protocol.best_on_test:
                curve = on_main(lambda: read_json(stage.history_file))["test"]
                best = max((score for _, score in curve), key=protocol.merit)
                scores.metrics[f"best_epoch_on_test/{protocol.main_key}"] = best
            details = {**scores.details, "shared_with_train": self.seen}
            on_main(lambda: write_json(stage.details_file, details))
            on_main(lambda: write_json(stage.metrics_file, scores.metrics))
        return on_main(lambda: read_json(stage.metrics_file))


def describe_pretraining_overlap(scored: PointDataset, checkpoint: Checkpoint) -> str:
    """Empty if the checkpoint was pre-trained on none of the scored samples."""
    count = on_main(lambda: scored.count_pretrained_on(checkpoint))
    if not count:
        return ""
    return (
        f"{count} of {len(scored)} scored {scored.sample_name}s {'was' if count == 1 else 'were'} "
        "in the pre-training data. No label leaks that way, but the gain on new data may be smaller"
    )


def prepare_jobs(plan: Sequence[Stage]) -> tuple[list[StageJob], dict[str, Any]]:
    """The jobs, and the description of their data.

    Every stage is checked here, so that none fails only after hours of an earlier one.
    """
    for stage in first_trials(plan):
        check_stage(stage)
    jobs = [StageJob.prepare(stage) for stage in plan]
    uses = {
        f"{role} data of {job.stage.title}": dataset
        for job in jobs
        for role, dataset in {
            "training": job.dataset,
            **(job.protocol.datasets() if job.protocol else {}),
        }.items()
    }
    check_ranks_have_same_data(uses)
    made = {str(stage.final_file.resolve()) for stage in plan}
    sources = dict.fromkeys(filter(None, (stage.config["pretrained"] for stage in plan)))
    outside = [path for path in sources if path not in made]
    return jobs, on_main(lambda: describe_data(uses, outside))
