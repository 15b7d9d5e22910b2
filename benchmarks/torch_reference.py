"""The paper's PPD+ in PyTorch: the rival in timings, and a check on results.

Maneeroj and Sritrakool (IEEE Access 2022) published no code. Where the paper
is silent, this takes the choices of `SETTINGS`. Each row holds one history,
padded on the left, and predicts one item.

Shapes: B rows, L slots, D features, C clusters, N items, S segments, W the
events that a bucket of segments is padded to.
"""

from collections.abc import Mapping
import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# The settings under which `--model=ppd_plus` is the same function.
SETTINGS = {
  "context": "full",
  "num_blocks": 1,
  "dropout": 0.1,
  "clusters": 10,
  "fuzzifier": 2.0,
  "centroid_decay": 0.999,
  "cluster_weight": 1e-4,
  "encoder_weight": 0.0,
  "selection": "positive",
  "sign": "largest",
  "residual": False,
  "count_from": "oldest",
  "cls_reads_latest": False,
  "loss": "softmax",
}

# The longest segment of each bucket. A last one takes whatever is longer.
_WIDTHS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)


class Outputs(NamedTuple):
  loss: Tensor  # Eq. (44), as a mean over the rows that have a history.
  logits_BxN: Tensor
  memberships_BxLxC: Tensor  # Zero in padding.
  cuts_BxL: Tensor
  kept_BxL: Tensor
  next_centroids_CxD: Tensor


class Encoder(nn.Module):
  """One block with one head: Eq. (27) to (31)."""

  def __init__(self, dim: int, dropout: float):
    super().__init__()
    self.query = nn.Linear(dim, dim, bias=False)
    self.key = nn.Linear(dim, dim, bias=False)
    self.value = nn.Linear(dim, dim, bias=False)
    self.up = nn.Linear(dim, dim)
    self.down = nn.Linear(dim, dim)
    self.dropout = nn.Dropout(dropout)
    self.norm = nn.LayerNorm(dim)

  def forward(
    self, queries: Tensor, x_BxLxD: Tensor, seen_BxL: Tensor
  ) -> Tensor:
    # The fused attention kernels want an axis of heads.
    h = functional.scaled_dot_product_attention(
      self.query(queries)[:, None],
      self.key(x_BxLxD)[:, None],
      self.value(x_BxLxD)[:, None],
      attn_mask=seen_BxL[:, None, None],
    ).squeeze(1)
    return self.norm(h + self.dropout(self.down(self.up(h).relu())))


def find_cuts(memberships_BxLxC: Tensor, valid_BxL: Tensor) -> Tensor:
  """Marks where Eq. (36) exceeds the history's mean plus one sample SD."""
  now, before = memberships_BxLxC[:, 1:], memberships_BxLxC[:, :-1]
  paired = valid_BxL[:, :-1]
  kl = torch.where(paired, (now * (now / before).log()).sum(-1), 0)
  count = paired.sum(1, keepdim=True)
  excess = (kl - kl.sum(1, keepdim=True) / count.clamp(min=1)) * paired
  variance = excess.square().sum(1, keepdim=True) / (count - 1).clamp(min=1)
  return functional.pad(excess > variance.sqrt(), (1, 0))


def _principal_axes(
  events: Tensor, starts_S: Tensor, sizes_S: Tensor
) -> Tensor:
  """Eq. (37) to (39) for one bucket, unscaled; zero if nothing varies."""
  width = int(sizes_S.max())
  step_W = torch.arange(width, device=events.device)
  inside_SxW = step_W < sizes_S[:, None]
  # Padding repeats the first event, so subtracting that event zeroes it.
  x_SxWxD = functional.embedding(
    starts_S[:, None] + step_W * inside_SxW, events
  )
  x_SxWxD = x_SxWxD - x_SxWxD[:, :1]
  if width == 2:
    return x_SxWxD[:, 1]
  x_SxWxD -= x_SxWxD.sum(1, keepdim=True) / sizes_S[:, None, None]
  x_SxWxD *= inside_SxW[..., None]
  top_SxW = torch.linalg.eigh(x_SxWxD @ x_SxWxD.mT).eigenvectors[..., -1]
  return (top_SxW[:, None] @ x_SxWxD).squeeze(1)


@torch.no_grad()
def select(h_BxLxD: Tensor, cuts_BxL: Tensor, valid_BxL: Tensor) -> Tensor:
  """Keeps the segments that point the latest one's way: Eq. (37) to (41)."""
  length = valid_BxL.shape[1]
  events = h_BxLxD.flatten(0, 1)
  opens_BxL = cuts_BxL | (valid_BxL & (valid_BxL.cumsum(1) == 1))
  segment_BxL = (
    (opens_BxL.flatten().cumsum(0) - 1).clamp(min=0).view(-1, length)
  )
  starts_S = opens_BxL.flatten().nonzero().squeeze(1)
  sizes_S = torch.bincount(segment_BxL[valid_BxL])
  row_S = starts_S // length

  axes_SxD = events.new_zeros(len(starts_S), events.shape[1])
  bounds = sizes_S.new_tensor((1, *_WIDTHS, max(length, _WIDTHS[-1])))
  ascending_S, order_S = sizes_S.sort()
  edges = torch.searchsorted(ascending_S, bounds, right=True).tolist()
  for begin, end in itertools.pairwise(edges):
    if end > begin:
      bucket = order_S[begin:end]
      axes_SxD[bucket] = _principal_axes(
        events, starts_S[bucket], sizes_S[bucket]
      )

  largest_Sx1 = axes_SxD.gather(1, axes_SxD.abs().argmax(1, keepdim=True))
  shares_BxL = valid_BxL / valid_BxL.sum(1, keepdim=True).clamp(min=1)
  means_BxD = (shares_BxL[:, None] @ h_BxLxD).squeeze(1)
  # A segment with no variance is its first event, seen from the history's mean.
  axes_SxD = torch.where(
    largest_Sx1 == 0,
    events[starts_S] - means_BxD[row_S],
    axes_SxD * largest_Sx1.sign(),
  )
  latest_S = segment_BxL[row_S, -1]
  # A cosine has the sign of the dot product.
  alike_S = (axes_SxD * axes_SxD[latest_S]).sum(1) > 0
  alike_S[latest_S] = True
  return alike_S[segment_BxL] & valid_BxL


class PPDPlus(nn.Module):
  """Algorithms 1 to 3."""

  centroids: Tensor

  def __init__(
    self,
    *,
    num_items: int,
    max_len: int,
    dim: int,
    clusters: int = SETTINGS["clusters"],
    dropout: float = SETTINGS["dropout"],
    cluster_weight: float = SETTINGS["cluster_weight"],
    centroid_decay: float = SETTINGS["centroid_decay"],
  ):
    super().__init__()
    self.cluster_weight, self.centroid_decay = cluster_weight, centroid_decay
    self.items = nn.Embedding(num_items, dim)
    self.positions = nn.Embedding(max_len + 1, dim)
    self.cls = nn.Parameter(torch.randn(dim))
    self.first = Encoder(dim, dropout)
    self.second = Encoder(dim, dropout)
    self.output = nn.Linear(dim, num_items)
    self.register_buffer("centroids", torch.randn(clusters, dim))

  def compile_dense_parts(self) -> None:
    """Compiles all but `select`, whose shapes change with every batch."""
    self._detect = torch.compile(self._detect, dynamic=False)
    self._predict = torch.compile(self._predict, dynamic=False)

  def forward(
    self, items_BxL: Tensor, valid_BxL: Tensor, targets_B: Tensor
  ) -> Outputs:
    x_BxLxD = self.items(items_BxL)
    h_BxLxD, cluster_loss, memberships_BxLxC, cuts_BxL, centroids_CxD = (
      self._detect(x_BxLxD, valid_BxL)
    )
    kept_BxL = select(h_BxLxD, cuts_BxL, valid_BxL)
    logits_BxN, item_loss = self._predict(x_BxLxD, kept_BxL, targets_B)
    loss = item_loss + self.cluster_weight * cluster_loss
    return Outputs(
      loss / valid_BxL[:, -1].sum(),
      logits_BxN,
      memberships_BxLxC,
      cuts_BxL,
      kept_BxL,
      centroids_CxD,
    )

  def _numbered(self, x_BxLxD: Tensor, present_BxL: Tensor) -> Tensor:
    """Eq. (26), counting only the slots that are present."""
    return x_BxLxD + self.positions((present_BxL.cumsum(1) - 1).clamp(min=0))

  def _detect(self, x_BxLxD: Tensor, valid_BxL: Tensor) -> tuple[Tensor, ...]:
    x_BxLxD = self._numbered(x_BxLxD, valid_BxL)
    h_BxLxD = self.first(x_BxLxD, x_BxLxD, valid_BxL)
    squared_BxLxC = (
      (h_BxLxD * h_BxLxD).sum(-1, keepdim=True)
      + functional.linear(
        h_BxLxD, -2 * self.centroids, self.centroids.square().sum(1)
      )
    ).clamp(min=1e-6)
    # Eq. (32) minimises Eq. (34), so no gradient would pass through it.
    with torch.no_grad():
      memberships_BxLxC = functional.normalize(1 / squared_BxLxC, p=1, dim=-1)
      cuts_BxL = find_cuts(memberships_BxLxC, valid_BxL)
      memberships_BxLxC = memberships_BxLxC * valid_BxL[..., None]
      weights = memberships_BxLxC.square().flatten(0, 1)
      means_CxD = weights.T @ h_BxLxD.flatten(0, 1) / weights.sum(0)[:, None]
      centroids_CxD = means_CxD.lerp(self.centroids, self.centroid_decay)
    loss = (weights * squared_BxLxC.flatten(0, 1)).sum()
    return h_BxLxD.detach(), loss, memberships_BxLxC, cuts_BxL, centroids_CxD

  def _predict(
    self, x_BxLxD: Tensor, kept_BxL: Tensor, targets_B: Tensor
  ) -> tuple[Tensor, Tensor]:
    # Masking the dropped events equals removing them, once all are renumbered.
    seen = functional.pad(kept_BxL, (0, 1), value=True)
    tokens = torch.cat([x_BxLxD, self.cls.expand(len(seen), 1, -1)], dim=1)
    tokens = self._numbered(tokens, seen)
    logits_BxN = self.output(self.second(tokens[:, -1:], tokens, seen)[:, 0])
    losses_B = functional.cross_entropy(logits_BxN, targets_B, reduction="none")
    return logits_BxN.detach(), (losses_B * kept_BxL[:, -1]).sum()


def make_optimiser(model: PPDPlus, rate: float) -> torch.optim.Optimizer:
  return torch.optim.Adam(model.parameters(), rate, fused=True)


def train_step(
  model: PPDPlus, optimiser: torch.optim.Optimizer, *batch: Tensor
) -> Outputs:
  outputs = model(*batch)
  optimiser.zero_grad()
  outputs.loss.backward()
  optimiser.step()
  model.centroids.copy_(outputs.next_centroids_CxD)
  return outputs


def tensors(batch: Any, device: str = "cpu") -> tuple[Tensor, Tensor, Tensor]:
  """Turns one of ppd_jax's prefix batches into the model's arguments."""
  return (
    torch.as_tensor(batch.items, dtype=torch.long, device=device),
    torch.as_tensor(batch.valid, device=device),
    torch.as_tensor(batch.targets[:, 0], dtype=torch.long, device=device),
  )


def state_dict(weights: Mapping[str, Any]) -> dict[str, Tensor]:
  """Renames ppd_jax's weights, or gradients in their place, for `PPDPlus`."""
  params = weights["params"]
  first, second = params["context_encoder"], params["cls_encoder"]
  arrays = {
    "items.weight": params["items"]["inputs"],
    "positions.weight": params["positions"],
    "cls": second["cls"],
    "output.weight": params["items"]["outputs"],
    "output.bias": params["items"]["biases"],
    "centroids": weights["state"]["centroids"],
    "second.query.weight": second["query"]["kernel"].T,
    "second.key.weight": second["key_transposed"]["kernel"],
    "second.value.weight": second["value"]["kernel"].T,
  }
  for name, layer in first["attention_0"].items():
    arrays[f"first.{name}.weight"] = layer["kernel"].T
  for owner, finish in (
    ("first", first["finish_0"]),
    ("second", second["finish"]),
  ):
    arrays[f"{owner}.norm.weight"] = finish["norm"]["scale"]
    arrays[f"{owner}.norm.bias"] = finish["norm"]["bias"]
    for name, layer in finish["ffn"].items():
      arrays[f"{owner}.{name}.weight"] = layer["kernel"].T
      arrays[f"{owner}.{name}.bias"] = layer["bias"]
  return {name: torch.tensor(np.array(x)) for name, x in arrays.items()}


def from_weights(weights: Mapping[str, Any], **options: float) -> PPDPlus:
  """Builds the model round a copy of ppd_jax's weights."""
  state = state_dict(weights)
  clusters, dim = state["centroids"].shape
  model = PPDPlus(
    num_items=len(state["output.bias"]),
    max_len=len(state["positions.weight"]) - 1,
    dim=dim,
    clusters=clusters,
    **options,
  )
  model.load_state_dict(state)
  return model
