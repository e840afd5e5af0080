"""The authors' computations, written plainly in PyTorch, on the weights of pcssl's modules.

They use pcssl's sampling, grouping and Chamfer distance, where the authors' need CUDA.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.ops.points.neighbors import gather
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Patches, PointBatch

_TEXT_TOKENS = 77


def _conv(layer: Any, values: Tensor) -> Tensor:
    """A linear layer as a 1×1 convolution, with the channels first."""
    if values.ndim == 4:
        return functional.conv2d(values, layer.weight[..., None, None], layer.bias)
    return functional.conv1d(values, layer.weight[..., None], layer.bias)


def _norm(norm: Any, values: Tensor) -> Tensor:
    statistics = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    return functional.batch_norm(values, *statistics, norm.training, norm.momentum, norm.eps)


def _tokens(backbone: Any, neighbors: Tensor) -> Tensor:
    net, points = backbone.patch_net, neighbors.flatten(0, 1).transpose(1, 2)
    local = _conv(net.first[3], _norm(net.first[1], _conv(net.first[0], points)).relu_())
    joined = torch.cat([local.max(dim=2, keepdim=True).values.expand_as(local), local], dim=1)
    outputs = _conv(net.second[2], _norm(net.second[0], _conv(net.join, joined)).relu_())
    return backbone.widen(outputs.max(dim=2).values.unflatten(0, neighbors.shape[:2]))


def _blocks(owner: Any, tokens: Tensor, positions: Tensor) -> Tensor:
    for block in owner.blocks:
        tokens, attention = tokens + positions, block.attn
        mixed = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        query, key, value = mixed.permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * query.shape[3] ** -0.5).softmax(dim=3)
        attended = attention.proj((weights @ value).transpose(1, 2).flatten(2))
        tokens = tokens + block.drop_path1(attended)
        tokens = tokens + block.drop_path2(block.mlp(block.norm2(tokens)))
    return owner.norm(tokens)


def _feature(backbone: Any, patches: Patches) -> Tensor:
    tokens, positions = _tokens(backbone, patches.neighbors), backbone.position(patches.centers)
    tokens = torch.cat([backbone.class_token.expand(len(tokens), -1, -1), tokens], dim=1)
    positions = torch.cat([backbone.class_position.expand(len(tokens), -1, -1), positions], dim=1)
    tokens = _blocks(backbone, tokens, positions)
    return torch.cat([tokens[:, 0], tokens[:, 1:].max(dim=1).values], dim=1)


def point_mae(task: Any, batch: PointBatch, generator: BatchGenerator) -> Tensor:
    backbone, head, view = task.backbone, task.head, task.augment(batch, generator)
    patches = backbone.group(view, start=generator.integers(0, view.sizes))
    mask, count = task.draw_mask(generator), len(batch)
    visible, hidden = (patches.centers[selection].view(count, -1, 3) for selection in (~mask, mask))
    tokens = _tokens(backbone, patches.neighbors)[~mask].view(count, visible.shape[1], -1)
    tokens = _blocks(backbone, tokens, backbone.position(visible))
    tokens = torch.cat([tokens, head.mask_token.expand(count, hidden.shape[1], -1)], dim=1)
    tokens = _blocks(head, tokens, head.position(torch.cat([visible, hidden], dim=1)))
    points = _conv(head.to_points, tokens[:, visible.shape[1] :].transpose(1, 2)).transpose(1, 2)
    return head.loss(points.reshape(-1, backbone.patch_size, 3), patches.neighbors[mask])


def dgcnn(task: Any, batch: PointBatch, generator: BatchGenerator) -> Tensor:
    backbone, view = task.backbone, task.augment(batch, generator)
    hidden = [view.dense().transpose(1, 2)]
    for conv in backbone.convs:
        layer, features = conv.mlp.layers[0], hidden[-1]
        norms = features.square().sum(dim=1, keepdim=True)
        closeness = 2 * features.mT @ features - norms - norms.mT
        rows = features.mT.contiguous()
        around = gather(rows, closeness.topk(backbone.k).indices)
        centers = rows[:, :, None].expand_as(around)
        edges = torch.cat([around - centers, centers], dim=3).permute(0, 3, 1, 2).contiguous()
        edges = functional.leaky_relu(_norm(layer.norm, _conv(layer.linear, edges)), 0.2)
        hidden.append(edges.max(dim=3).values)
    embedded = _conv(backbone.embed.linear, torch.cat(hidden[1:], dim=1))
    embedded = functional.leaky_relu(_norm(backbone.embed.norm, embedded), 0.2)
    pooled = torch.cat([embedded.max(dim=2).values, embedded.mean(dim=2)], dim=1)
    return task.head.loss(task.head(pooled), view.labels)


class _TwoBranches:
    """Cross-attention to the text's tokens, which is weighted by 0, and to the cloud's."""

    def __call__(self, layer: Any, hidden: Tensor, encoder_hidden_states: Tensor, **_: Any) -> Any:
        def heads(values: Tensor) -> Tensor:
            return values.unflatten(2, (layer.heads, -1)).transpose(1, 2)

        query = heads(layer.to_q(hidden))
        text, cloud = (
            functional.scaled_dot_product_attention(
                query, heads(layer.to_k(tokens)), heads(layer.to_v(tokens))
            )
            for tokens in encoder_hidden_states.tensor_split([_TEXT_TOKENS], dim=1)
        )
        return layer.to_out[0]((0 * text + cloud).transpose(1, 2).flatten(2))


def as_published(teacher: Any) -> None:
    """Give it back torch's own convolutions, and its attention to text."""
    for layer in teacher.space.vae.network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.__class__ = nn.Conv2d
    for path, layer in teacher.unet.named_modules():
        if path.endswith(".attn2"):
            layer.set_processor(_TwoBranches())


def pointsd(stage_one: Any, task: Any, batch: PointBatch, generator: BatchGenerator) -> Tensor:
    """Stage II. `stage_one` has its whole UNet, and the task's album encodes at every step."""
    pair, teacher, activations = task.pair(batch, generator), stage_one.teacher, []
    last_block = teacher.unet.down_blocks[-1]
    hook = last_block.register_forward_hook(lambda *call: activations.append(call[2][0]))
    with torch.no_grad(), hook:
        latents = teacher.latents(pair.pictures, generator)
        timesteps = torch.zeros(len(latents), dtype=torch.long, device=latents.device)
        noised = teacher.scheduler.add_noise(latents, generator.normal(4, 8, 8), timesteps)
        tokens = stage_one.tokens(_feature(stage_one.backbone, pair.patches))
        teacher.unet(noised, timesteps, functional.pad(tokens, (0, 0, _TEXT_TOKENS, 0)))
    target = activations[0].flatten(1)
    return task.head.loss(task.head(_feature(task.backbone, pair.patches)), target)
