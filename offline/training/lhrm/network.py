"""LHRM's attention and two towers in torch. `model.algorithms.lhrm` is the NumPy equivalent, for inference."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from model.algorithms import lhrm


def apply_attention(target: Tensor, members: Tensor, member_mask: Tensor | None, attention: Tensor) -> Tensor:
    """Equations 1 to 3. `target` is [..., D] and `members` [..., n, D]; the target belongs to its own group."""
    group = torch.cat([members, target.unsqueeze(-2)], dim=-2)
    scores = ((target @ attention).unsqueeze(-2) * group).sum(-1)
    if member_mask is not None:
        scores = scores.masked_fill(~functional.pad(member_mask, (0, 1), value=True), -torch.inf)
    return (scores.softmax(-1).unsqueeze(-1) * group).sum(-2)


def compute_logistic_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Equations 4 and 5, for each pair."""
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")


class Tower(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(2 * width, 2 * width), nn.Linear(4 * width, width)
        nn.init.zeros_(self.second.weight)
        nn.init.zeros_(self.second.bias)

    def forward(self, attended: Tensor, attributes: Tensor) -> Tensor:
        inputs = torch.cat([attended, attributes], dim=-1)
        # With this residual connection, a tower whose weights stay zero reduces to matrix factorization.
        return self.second(torch.cat([self.first(inputs).relu(), inputs], dim=-1)) + attributes

    def export_weights(self) -> lhrm.Tower:
        tower = lhrm.Tower(*map(to_array, (self.first.weight, self.first.bias, self.second.weight, self.second.bias)))
        tower.second[:, -len(tower.second) :] += np.eye(len(tower.second))
        return tower


class Network(nn.Module):
    """If `has_item_bias`, a user vector's last component is 1, so that an item vector's is the item's bias."""

    def __init__(
        self, width: int, side_token_count: int, item_token_count: int, use_attention: bool, has_item_bias: bool
    ) -> None:
        super().__init__()
        self.has_item_bias = has_item_bias
        self.user_attention = nn.Parameter(torch.zeros(width, width), requires_grad=use_attention)
        self.item_attention = nn.Parameter(torch.zeros(width, width), requires_grad=use_attention)
        self.side_vectors = nn.Parameter(torch.zeros(side_token_count, width))
        self.item_token_vectors = nn.Parameter(0.05 * torch.randn(item_token_count, width))
        self.user_tower, self.item_tower = Tower(width), Tower(width)

    def encode_users(self, embeddings: Tensor, members: Tensor, side_sums: Tensor) -> Tensor:
        vectors = self.user_tower(apply_attention(embeddings, members, None, self.user_attention), side_sums)
        return functional.pad(vectors[..., :-1], (0, 1), value=1.0) if self.has_item_bias else vectors

    def encode_items(self, embeddings: Tensor, members: Tensor, member_mask: Tensor, attributes: Tensor) -> Tensor:
        return self.item_tower(apply_attention(embeddings, members, member_mask, self.item_attention), attributes)

    def export_weights(self, attribute_keys: np.ndarray) -> lhrm.Lhrm:
        """The first item tokens are the attributes in `attribute_keys`. The rest are item id tokens."""
        user_tower = self.user_tower.export_weights()
        if self.has_item_bias:
            user_tower.second[-1], user_tower.second_bias[-1] = 0, 1
        attention, side_vectors = to_array(self.user_attention.T), to_array(self.side_vectors)
        attribute_vectors = to_array(self.item_token_vectors[: len(attribute_keys)])
        return lhrm.Lhrm(
            attention, side_vectors, user_tower, self.item_tower.export_weights(), attribute_keys, attribute_vectors
        )


def to_array(tensor: Tensor) -> np.ndarray:
    """Values below 1e-12 in magnitude are flushed to zero: many processors are very slow on denormal numbers."""
    return np.array(functional.hardshrink(tensor.detach(), 1e-12).cpu().numpy(), order="C")
