"""Training that breaks off without saving, and resumes."""

import pytest

from pcssl.apis import train
from pcssl.engine import TrainLoop


def train_in_pieces(config, work_dir, options, *steps):
    """Break off just before each of those steps, and then finish."""
    original = TrainLoop.run_iter
    for step in steps:

        def interrupted(loop, *args, step=step):
            if loop.iter == step:
                raise KeyboardInterrupt
            original(loop, *args)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TrainLoop, "run_iter", interrupted)
            train(config, work_dir=work_dir, cfg_options=options, resume=True)
    return train(config, work_dir=work_dir, cfg_options=options, resume=True)
