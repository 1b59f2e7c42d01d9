"""Trains LHRM's network and exports it as NumPy arrays."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, distributed
from torch.nn import functional

from model.algorithms.lhrm import Lhrm
from model.artifacts.parameters import ItemLiftMatrix
from offline.settings import TrainingSettings
from offline.training.budget import LHRM_TRAINING
from offline.training.device import flush_denormals, parse_device, run_with_cpu_fallback
from offline.training.lhrm.examples import Examples, ExampleSet, ShardExamples, find_held_out
from offline.training.lhrm.item_inputs import SERVING_FOLD, ItemInputs
from offline.training.lhrm.network import Network, compute_logistic_loss, to_array
from offline.training.optimizer import Adam

# A block holds examples of one cluster and one fold, which can therefore share their negatives' item groups.
BLOCK_SIZE, NEGATIVES_PER_BLOCK = 32, 64
# Every step updates all trainable vectors, whose number grows with the examples, so the batch grows too.
MIN_BLOCKS_PER_BATCH, MAX_BLOCKS_PER_BATCH, TARGET_STEPS_PER_EPOCH = 8, 128, 1_200
PAPER_NEGATIVES_PER_EXAMPLE = 4
LEARNING_RATE, PAPER_LEARNING_RATE = 0.015, 0.005
# The paper's form must learn popularity too, so its regularization is weaker.
SIDE_L2_PENALTY, ITEM_L2_PENALTY, TOWER_L2_PENALTY, PAPER_L2_PENALTY = 20.0, 80.0, 1500.0, 10.0
TOKEN_DROPOUT, ITEM_HISTORY_DROPOUT, USER_GROUP_DROPOUT = 0.4, 0.1, 0.5
MAX_EPOCHS, PAPER_MAX_EPOCHS, MAX_EPOCHS_WITHOUT_IMPROVEMENT = 8, 30, 2
MIN_VALIDATION_EXAMPLES, EPOCHS_WITHOUT_VALIDATION = 100, 6


class FittedLhrm(NamedTuple):
    lhrm: Lhrm
    item_vectors: np.ndarray
    group_vectors: np.ndarray
    epoch_count: int


def fit_lhrm(
    shards: Sequence[ShardExamples],
    item_inputs: ItemInputs,
    members: np.ndarray,
    popularity: np.ndarray,
    cluster_lifts: ItemLiftMatrix,
    epoch_count: int | None,
    settings: TrainingSettings,
) -> FittedLhrm:
    inputs = ExampleSet(shards), item_inputs, members, popularity
    return run_with_cpu_fallback(
        lambda device_settings: Trainer(*inputs, device_settings).fit(epoch_count, cluster_lifts), settings
    )


class Trainer:
    """In a torch process group, each process takes its part of every batch, and their gradients are summed."""

    def __init__(
        self,
        example_set: ExampleSet,
        item_inputs: ItemInputs,
        members: np.ndarray,
        popularity: np.ndarray,
        settings: TrainingSettings,
    ) -> None:
        self.example_set, self.item_inputs, self.members, self.popularity = (
            example_set,
            item_inputs,
            members,
            popularity,
        )
        self.settings, self.is_tuned = settings, settings.form == "tuned"
        self.device = parse_device(settings.device)
        self._rank, self._world_size = 0, 1
        self.rng = self._batch_rng = np.random.default_rng(settings.seed)
        if distributed.is_initialized() and distributed.get_world_size() > 1:
            self._rank, self._world_size = distributed.get_rank(), distributed.get_world_size()
            self.rng = np.random.default_rng([settings.seed, self._rank + 1])
        block_count = example_set.totals.example_count // (BLOCK_SIZE * TARGET_STEPS_PER_EPOCH)
        self._blocks_per_batch = min(max(block_count, MIN_BLOCKS_PER_BATCH), MAX_BLOCKS_PER_BATCH)
        self._negative_cdf = np.cumsum(popularity if self.is_tuned else np.full(len(popularity), 1 / len(popularity)))
        torch.manual_seed(settings.seed)
        sizes = settings.width, len(example_set.totals.token_user_counts), item_inputs.attributes.shape[1]
        self.network = Network(*sizes, settings.attention, has_item_bias=self.is_tuned).to(self.device)

    @flush_denormals()
    def fit(self, epoch_count: int | None, cluster_lifts: ItemLiftMatrix) -> FittedLhrm:
        """If `epoch_count` is None, early stopping decides, within the time budget."""
        totals = self.example_set.totals
        affordable_epochs = max(LHRM_TRAINING.count_affordable_units(self.settings) // max(totals.example_count, 1), 1)
        if not epoch_count and (totals.held_out_count < MIN_VALIDATION_EXAMPLES or affordable_epochs == 1):
            epoch_count = min(EPOCHS_WITHOUT_VALIDATION, affordable_epochs)
        optimizer = self._create_optimizer()
        best_loss, best_epoch, best_state = np.inf, 0, None
        max_epochs = epoch_count or min(MAX_EPOCHS if self.is_tuned else PAPER_MAX_EPOCHS, affordable_epochs)
        for epoch in range(1, max_epochs + 1):
            for group in optimizer.param_groups:
                group["lr"] = LEARNING_RATE / epoch if self.is_tuned else PAPER_LEARNING_RATE
            for examples in self.example_set:
                is_training = ~find_held_out(examples.user_indices) | bool(epoch_count)
                for blocks in self._generate_batches(examples, np.flatnonzero(is_training), self._batch_rng):
                    self._train_batch(optimizer, examples, blocks)
            if not epoch_count:
                if (loss := self._compute_validation_loss()) < best_loss:
                    best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(self.network.state_dict())
                if epoch - best_epoch >= MAX_EPOCHS_WITHOUT_IMPROVEMENT:
                    break
        if best_state:
            self.network.load_state_dict(best_state)
        return self._export_model(cluster_lifts, epoch_count or best_epoch)

    def compute_user_vectors(self, examples: Examples, example_indices: np.ndarray, dropout: float = 0.0) -> Tensor:
        side_features = examples.side_features[example_indices]
        side_features.data *= (self.rng.random(side_features.nnz) >= dropout) / (1 - dropout)
        embeddings = self._to_tensor(examples.embeddings[example_indices])
        members = self._to_tensor(self.members[examples.clusters[example_indices]])
        return self.network.encode_users(
            embeddings, members, self._sum_vectors(side_features, self.network.side_vectors)
        )

    def compute_item_vectors(
        self, item_indices: np.ndarray, folds: np.ndarray, clusters: np.ndarray, has_history: np.ndarray
    ) -> Tensor:
        """The paper's s_i. Cluster -1 means no user group. Where `has_history` is False, only attributes are used."""
        inputs = self.item_inputs
        group_items = np.where(clusters[:, None] >= 0, inputs.group_items[folds, clusters], -1)
        members = np.concatenate([inputs.neighbours[folds, item_indices], group_items], axis=1)
        member_mask = (members >= 0) & (members != item_indices[:, None]) & has_history[:, None]
        member_mask &= inputs.topics[members] == inputs.topics[item_indices, None]
        attributes = inputs.attributes[item_indices]
        is_attribute = attributes.indices < len(inputs.attribute_keys)
        attributes.data *= np.repeat(has_history, np.diff(attributes.indptr)) | is_attribute
        embeddings = self._to_tensor(inputs.embeddings[item_indices] * has_history[:, None])
        member_embeddings = self._to_tensor(inputs.embeddings[members])
        attribute_sums = self._sum_vectors(attributes, self.network.item_token_vectors)
        return self.network.encode_items(embeddings, member_embeddings, self._to_tensor(member_mask), attribute_sums)

    def _create_optimizer(self) -> torch.optim.Optimizer:
        """The L2 penalty is a fixed prior on each weight, so a token with few examples stays near zero."""
        example_count = max(self.example_set.totals.example_count, 1)
        # Attention's gradients are so small that any penalty would keep it at zero.
        penalties = {"user_attention": 0.0, "item_attention": 0.0}
        if self.is_tuned:
            penalties |= {"side_vectors": SIDE_L2_PENALTY, "item_token_vectors": ITEM_L2_PENALTY}
        default_penalty = TOWER_L2_PENALTY if self.is_tuned else PAPER_L2_PENALTY
        groups = [
            {"params": [parameter], "weight_decay": penalties.get(name, default_penalty) / example_count}
            for name, parameter in self.network.named_parameters()
        ]
        return Adam(groups, LEARNING_RATE, fused=True)

    def _train_batch(self, optimizer: torch.optim.Optimizer, examples: Examples, blocks: np.ndarray) -> None:
        optimizer.zero_grad()
        if len(blocks):
            self._compute_loss(examples, blocks, self.rng, is_training=True).backward()
        if self._world_size > 1:
            for parameter in filter(lambda parameter: parameter.requires_grad, self.network.parameters()):
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                distributed.all_reduce(parameter.grad)
        optimizer.step()

    def _generate_batches(
        self, examples: Examples, example_indices: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """This process's part of each batch, as example indices [blocks, BLOCK_SIZE]. -1 pads a block."""
        if not len(example_indices):
            return
        shuffled = rng.permutation(example_indices)
        group_keys = examples.clusters[shuffled] * 2 + examples.user_indices[shuffled] % 2
        groups = np.split(shuffled[np.argsort(group_keys, kind="stable")], np.cumsum(np.bincount(group_keys)))
        blocks = np.concatenate([np.pad(group, (0, -len(group) % BLOCK_SIZE), constant_values=-1) for group in groups])
        blocks = rng.permutation(blocks.reshape(-1, BLOCK_SIZE))
        for start in range(0, len(blocks), self._blocks_per_batch):
            yield blocks[start + self._rank : start + self._blocks_per_batch : self._world_size]

    def _compute_loss(
        self, examples: Examples, blocks: np.ndarray, rng: np.random.Generator, is_training: bool
    ) -> Tensor:
        block_count = len(blocks)
        user_vectors = self.compute_user_vectors(examples, blocks.ravel(), TOKEN_DROPOUT * is_training)
        user_vectors = user_vectors.view(block_count, BLOCK_SIZE, -1)
        negatives = np.searchsorted(self._negative_cdf[:-1], rng.random((block_count, NEGATIVES_PER_BLOCK)))
        item_indices = np.concatenate([examples.item_indices[blocks], negatives], axis=1)
        # The index needs an item's vector with no user group, and a new item's with no history: train those too.
        has_user_group = rng.random(item_indices.shape) >= USER_GROUP_DROPOUT
        clusters = np.where(has_user_group, examples.clusters[blocks[:, :1]], -1)
        folds = np.repeat(examples.user_indices[blocks[:, 0]] % 2, item_indices.shape[1])
        has_history = rng.random(item_indices.size) >= ITEM_HISTORY_DROPOUT * is_training
        item_vectors = self.compute_item_vectors(item_indices.ravel(), folds, clusters.ravel(), has_history)
        item_vectors = item_vectors.view(block_count, item_indices.shape[1], -1)

        positive_logits = (user_vectors * item_vectors[:, :BLOCK_SIZE]).sum(-1)
        negative_logits = user_vectors @ item_vectors[:, BLOCK_SIZE:].transpose(1, 2)
        is_accidental_hit = self._to_tensor(item_indices[:, :BLOCK_SIZE, None] == negatives[:, None, :])
        if self.is_tuned:
            # Negatives are sampled by popularity, so the network learns a user's deviation from popularity.
            negative_logits = negative_logits.masked_fill(is_accidental_hit, -1e4)
            losses = torch.cat([positive_logits.unsqueeze(-1), negative_logits], dim=-1).logsumexp(-1) - positive_logits
        else:
            pair_losses = compute_logistic_loss(negative_logits, torch.zeros_like(negative_logits))
            negative_losses = (pair_losses * ~is_accidental_hit).mean(-1)
            positive_losses = compute_logistic_loss(positive_logits, torch.ones_like(positive_logits))
            losses = positive_losses + PAPER_NEGATIVES_PER_EXAMPLE * negative_losses
        weights = self._to_tensor((examples.weights[blocks] * (blocks >= 0)).astype(np.float32))
        return (losses * weights).sum() / (BLOCK_SIZE * self._blocks_per_batch)

    @torch.no_grad()
    def _compute_validation_loss(self) -> float:
        """Summed over the processes, so that all stop at the same epoch."""
        rng = np.random.default_rng(self.settings.seed)  # every epoch is validated on the same negatives
        batch_rng = rng if self._world_size == 1 else np.random.default_rng(self.settings.seed)
        total = torch.zeros((), dtype=torch.float64)
        for examples in self.example_set:
            for blocks in self._generate_batches(
                examples, np.flatnonzero(find_held_out(examples.user_indices)), batch_rng
            ):
                total += float(self._compute_loss(examples, blocks, rng, is_training=False)) if len(blocks) else 0
        if self._world_size > 1:
            distributed.all_reduce(total := total.to(self.device))
        return float(total)

    @torch.no_grad()
    def _export_model(self, cluster_lifts: ItemLiftMatrix, epoch_count: int) -> FittedLhrm:
        item_count = len(self.popularity)
        all_items, no_clusters = np.arange(item_count), np.full(item_count, -1)
        # Adding one vector to all items changes no ranking. Centred on the popularity-weighted mean, a positive dot
        # product means an above-average match.
        mean_vector = self.popularity @ self._compute_serving_vectors(all_items, no_clusters)
        self.network.item_tower.second.bias.sub_(self._to_tensor(mean_vector.astype(np.float32)))
        clusters = np.repeat(np.arange(len(self.members)), np.diff(cluster_lifts.starts))
        item_vectors = self._compute_serving_vectors(all_items, no_clusters)
        group_vectors = self._compute_serving_vectors(cluster_lifts.items, clusters)
        lhrm = self.network.export_weights(self.item_inputs.attribute_keys)
        return FittedLhrm(lhrm, item_vectors, group_vectors, epoch_count)

    def _compute_serving_vectors(self, item_indices: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        folds, has_history = np.full(len(item_indices), SERVING_FOLD), np.ones(len(item_indices), np.bool_)
        chunks = [slice(start, start + 10_000) for start in range(0, max(len(item_indices), 1), 10_000)]
        tensors = [
            self.compute_item_vectors(item_indices[chunk], folds[chunk], clusters[chunk], has_history[chunk])
            for chunk in chunks
        ]
        vectors = to_array(torch.cat(tensors))
        if self.is_tuned:
            vectors[:, -1] += np.log(self.popularity[item_indices] / self.popularity.min())
        return vectors

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _sum_vectors(self, weights: sparse.csr_array, vectors: Tensor) -> Tensor:
        """`weights @ vectors`"""
        ids = self._to_tensor(weights.indices.astype(np.int64))
        starts = self._to_tensor(weights.indptr[:-1].astype(np.int64))
        sample_weights = self._to_tensor(weights.data)
        return functional.embedding_bag(ids, vectors, starts, mode="sum", per_sample_weights=sample_weights)
