"""Losses on class scores."""

from torch import Tensor, nn

from pcssl.errors import PcsslError, require_share
from pcssl.registry import MODELS


@MODELS.register_module()
class CrossEntropyLoss(nn.Module):
    """Cross-entropy of `[N, classes]` logits against `[N]` labels.

    Args:
        smoothing: Label smoothing: the probability that the wrong classes share, as in Point-BERT
            and DGCNN.

    Example:

        >>> CrossEntropyLoss(smoothing=0.2)(torch.zeros(3, 2), torch.tensor([0, 1, 1]))  # ln 2
        tensor(0.6931)
    """

    def __init__(self, smoothing: float = 0.0) -> None:
        super().__init__()
        require_share(smoothing=smoothing)
        self.smoothing = smoothing

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        if labels.is_floating_point():
            raise PcsslError(
                "CrossEntropyLoss needs whole-numbered labels. To regress values, set "
                'model.head.loss=dict(type="MSELoss").'
            )
        classes = logits.shape[1]
        # PyTorch's label_smoothing is spread over all classes, the true one included.
        spread = min(1.0, self.smoothing * classes / max(1, classes - 1))
        return nn.functional.cross_entropy(logits.float(), labels, label_smoothing=spread)
