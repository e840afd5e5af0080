"""Point-BERT's first stage."""

from pcssl.models.tasks import DiscreteVAE
from pcssl.registry import MODELS


@MODELS.register_module()
class PatchDVAE(DiscreteVAE):
    """Point-BERT's tokenizer stage: a discrete VAE of patches, trained by Gumbel-softmax."""
