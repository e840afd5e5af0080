# Your own files. None stands for what --pretrained was trained with, or else the default.
data_root = None
dataset = dict(
    type="FolderDataset", root="${data_root}", up_axis=None, columns=None, test_share=0.2
)
auto = dict(orientation=None, keep_size=None, points=None)
preprocessing = []  # follows from `auto`
explain = True
