"""A plan's stages, each with its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pcssl.checkpoint import Checkpoint, DamagedError
from pcssl.datasets import PointDataset
from pcssl.evaluation import Protocol, SupervisedProtocol, build_protocol
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import read_json, write_json
from pcssl.runtime.progress import logger

from ..plan.stages import Stage, first_trials
from .data_manifest import check_ranks_have_same_data, describe_data
from .preflight import check_stage
from .trainer import stage_dataset


@dataclass(frozen=True, eq=False)
class StageJob:
    stage: Stage
    dataset: PointDataset
    protocol: Protocol | None
    seen: int  # scored clouds that are also learned from

    @classmethod
    def prepare(cls, stage: Stage) -> "StageJob":
        dataset, config = stage_dataset(stage), stage.config
        if not config["evaluation"]:
            return cls(stage, dataset, None, 0)
        protocol = build_protocol(config["evaluation"], config["preprocessing"])
        protocol.check(config["model"], dataset)
        return cls(stage, dataset, protocol, protocol.count_seen(dataset))

    @property
    def scored(self) -> PointDataset | None:
        return self.protocol.test if self.protocol else None

    def is_finished(self) -> bool:
        """Asked of rank 0. A repeat's weights may have been dropped once it was scored."""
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
        """Asked of rank 0."""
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


def prepare_jobs(plan: Sequence[Stage]) -> tuple[list[StageJob], dict[str, Any]]:
    """The jobs, and the description of their data.

    Whatever can be wrong with names and data shows now, not after hours of an earlier stage.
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
    given = dict.fromkeys(filter(None, (stage.config["pretrained"] for stage in plan)))
    return jobs, on_main(lambda: describe_data(uses, [path for path in given if path not in made]))
