"""PPD (2021), reconstructed from its description in the PPD+ paper."""

from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.data.histories import Histories
from ppd_jax.models.base import Average
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.peer_settings import PPDSettings
from ppd_jax.models.ppd_plus import PPDPlus, Trace

_ENCODER = ("encoder_items", "context_encoder", "positions")
_PREDICTOR = ("items", "cls_encoder", "predictor_positions")


class PPD(PPDPlus):
  """PPD+'s parts, trained in turn: the encoder, the clusters, the predictor.

  The encoder, the cuts and the similarity are not published, so they are
  PPD+'s. `--keep_share` is the paper's gamma.
  """

  settings: PPDSettings

  @property
  def earlier_stages(self) -> dict[str, int]:
    return {"encode": self.settings.pretrain_epochs, "cluster": 1}

  @property
  def frozen(self) -> tuple[str, ...]:
    return {
      "encode": _PREDICTOR,
      "cluster": _ENCODER + _PREDICTOR,
      "train": _ENCODER,
    }[self.stage]

  def setup(self) -> None:
    super().setup()
    s = self.settings
    self.encoder_items = ItemTable(self.task.num_items, s.dim, tied=False)
    self.predictor_positions = self.param(
      "predictor_positions", lambda _: jnp.copy(self.positions)
    )

  def trace(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> Trace:
    """Reads the encoder's own vectors, without dropout once it is frozen."""
    if self.stage != "encode":
      batch = batch._replace(seeds=None)
    return super().trace(self.encoder_items(batch.items), batch, queries)

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    kept_BxTxL = self.trace(x_BxLxD, batch, queries).kept_BxTxL
    return self.cls_encoder(
      x_BxLxD, self.predictor_positions, kept_BxTxL, batch.seeds
    )

  @nn.nowrap
  def count(self, histories: Histories) -> dict[str, Any]:
    counts = super().count(histories)
    return counts | {"encoder_items": counts["items"]}

  def objective(self, batch: Batch) -> tuple[jax.Array, dict[str, Average]]:
    loss, queries = self.settings.item_loss, batch.targets.shape[1]
    x_BxLxD = self.items(batch.items)
    if self.stage == "train":
      return self.items.loss(
        self.encode(x_BxLxD, batch, queries), batch, loss
      ), {}
    trace = self.trace(x_BxLxD, batch, queries)
    sums = {"centroids": trace.centroid_sums}
    if self.stage == "cluster":
      return jax.lax.stop_gradient(trace.clustering.loss.sum()), sums
    h_BxTxD = trace.h_BxLxD[:, -queries:]
    return self.encoder_items.loss(h_BxTxD, batch, loss), sums

  def advance(self, statistics: dict[str, Average]) -> None:
    if self.stage != "train":
      super().advance(statistics)
