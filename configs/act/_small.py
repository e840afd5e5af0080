_base_ = "../_base_/small_pretraining.py"

stages = dict(
    dvae=dict(
        model=dict(
            type="PromptedDVAE",
            backbone=dict(
                _delete_=True,
                type="PatchGraphNet",
                words=128,
                width=32,
                embed_widths=(16, 32, 32),
                graph_widths=(32, 32),
                num_patches=24,
                patch_size=24,
            ),
            head=dict(
                type="PromptedDecoder",
                teacher=dict(type="RandomBlocks"),
                prompts=4,
                width=64,
                graph_widths=(32, 64),
                widths=(64,),
                fine_widths=(16,),
            ),
            spread=0.01,
        ),
        evaluation=None,
    ),
    masked=dict(
        model=dict(
            type="ACT",
            teacher="${stages.dvae}",
            sampled=False,
            head=dict(type="FeatureDecoder", depth=1, num_heads=4, mlp_ratio=2, drop_path=0.0),
        ),
        optim_wrapper=dict(optimizer=dict(lr=2e-3)),
    ),
)
