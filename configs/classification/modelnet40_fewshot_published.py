# Few-shot fine-tuning on Point-BERT's published episodes, by Point-MAE's protocol.
_base_ = "modelnet40_fewshot.py"

data_root = "data/ModelNetFewshot"
dataset = dict(
    _delete_=True,
    type="ModelNetFewShot",
    root="${data_root}",
    ways="${episode.ways}",
    shots="${episode.shots}",
    fold="${fold}",
)
