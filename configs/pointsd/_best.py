# The best recipe of docs/results.md: X-ray views, and a target for each patch.
_base_ = "_dinov2.py"

model = dict(
    pictures=dict(views=[(35, 25), (125, 25)], x_rays=[(0, 0), (90, 0), (0, 90)]),
    augmentations=[
        dict(type="RandomScale", low=0.8, high=1.25, per_axis=True),
        dict(type="RandomShift", limit=0.05),
    ],
    fixed_targets=True,
    patch_head=dict(type="PatchProjector"),
)
