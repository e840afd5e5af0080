# The pre-trained model, then its control. Each recipe gives the control its own learning rate.
_base_ = "_splits.py"

label_fraction = None  # keep this share of each class; every seed draws its own
train_dataloader = dict(dataset=dict(fraction="${label_fraction}", seed="${randomness.seed}"))
evaluation = dict(
    test=dict(seed="${randomness.seed}"),
    select_on=None,
    select_fraction="${label_fraction}",
    best_on_test=False,
)
stages = dict(main=dict(), scratch=dict())
default_hooks = dict(collapse=None, statistics=dict(type="PreciseBNHook", steps=200))
