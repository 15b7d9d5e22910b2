"""The post-norm encoder of S3-Rec, CoSeRec, BERT4Rec and IOCRec.

Shapes: B rows, L slots, T queries (the last T slots), D features.
"""

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.settings import TransformerSettings
from ppd_jax.ops.augmentations import MASK


class Transformer(nn.Module):
  """Positions count from a history's start, so no result depends on padding."""

  settings: TransformerSettings

  @nn.compact
  def __call__(
    self, x_BxLxD: jax.Array, batch: Batch, queries: int, causal: bool = True
  ) -> jax.Array:
    s, seeds_B = self.settings, batch.seeds
    positions = self.param("positions", layers.SMALL, (s.max_len + 1, s.dim))
    x = layers.LayerNorm()(x_BxLxD + positions[batch.positions])
    x = layers.Dropout(s.dropout)(x, seeds_B)
    visible_BxLxL = layers.visibility(batch.positions, causal=causal)
    for block in range(s.num_blocks):
      first = -queries if block == s.num_blocks - 1 else 0
      attend = layers.Attention(s.num_heads, s.dropout, layers.SMALL)
      y = attend(x[:, first:], x, visible_BxLxL[:, first:], seeds_B)
      y = layers.Dense(s.dim, kernel_init=layers.SMALL)(y)
      y = layers.Dropout(s.dropout)(y, seeds_B)
      x = layers.LayerNorm()(x[:, first:] + y)
      feed_forward = layers.FeedForward(
        s.ffn_ratio * s.dim, s.dropout, nn.gelu, layers.SMALL
      )
      x = layers.LayerNorm()(x + feed_forward(x, seeds_B))
    return x


class TransformerModel(EncoderModel):
  """A causal `Transformer`, with tied item vectors and one for `MASK`."""

  settings: TransformerSettings

  def setup(self) -> None:
    s = self.settings
    self.items = ItemTable(self.task.num_items, s.dim, biased=self.biased)
    self.mask = self.param("mask", layers.SMALL, (s.dim,))
    self.transformer = Transformer(s)

  @property
  def biased(self) -> bool:
    return False

  def embed(self, items: jax.Array) -> jax.Array:
    return jnp.where((items == MASK)[..., None], self.mask, self.items(items))

  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    return self.transformer(x_BxLxD, batch, queries)
