"""The commands, as Python functions."""

from typing import TYPE_CHECKING

from pcssl.lazy import lazy_names

if TYPE_CHECKING:
    from .data.explore import Exploration, ExploredFile, explore
    from .data.inspect import Inspection, inspect
    from .data.inspect_boxes import BoxInspection
    from .data.inspect_scans import ScanInspection
    from .data.process import Processed, process
    from .files.inputs import BadFilesError
    from .inference.convert import convert
    from .inference.embed import Embeddings, embed
    from .inference.embed_points import PointEmbeddings
    from .inference.encoder import load_encoder
    from .inference.export import Export, export
    from .inference.export_hub import export_hub
    from .inference.predict import Predictions, predict
    from .inference.search import Match, search
    from .inferencers import Inferencer, SceneInferencer, TableInferencer
    from .inferencers.classification import Prediction
    from .inferencers.detection import DetectedScan
    from .inferencers.regression import PredictedValue
    from .inferencers.segmentation import LabelledScan
    from .runs.browse import browse
    from .runs.cache import CacheUsage, cache
    from .runs.compare import compare
    from .runs.config import config_text, load_config
    from .runs.flops import Complexity, count_flops, flops
    from .runs.listing import shipped
    from .runs.test import test
    from .runs.train import train
else:
    __getattr__, __dir__ = lazy_names(__name__)

__all__ = [
    "BadFilesError",
    "BoxInspection",
    "CacheUsage",
    "Complexity",
    "DetectedScan",
    "Embeddings",
    "Exploration",
    "ExploredFile",
    "Export",
    "Inferencer",
    "Inspection",
    "LabelledScan",
    "Match",
    "PointEmbeddings",
    "PredictedValue",
    "Prediction",
    "Predictions",
    "Processed",
    "ScanInspection",
    "SceneInferencer",
    "TableInferencer",
    "browse",
    "cache",
    "compare",
    "config_text",
    "convert",
    "count_flops",
    "embed",
    "explore",
    "export",
    "export_hub",
    "flops",
    "inspect",
    "load_config",
    "load_encoder",
    "predict",
    "process",
    "search",
    "shipped",
    "test",
    "train",
]
