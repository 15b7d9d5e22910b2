"""SASRec (Kang and McAuley 2018). Shapes: B rows, L slots, D features."""

from flax import linen as nn
import jax

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.settings import MultiHeadSettings


class SASRec(EncoderModel):
  """The authors' blocks, trained with a softmax in place of their BCE.

  Positions count from a history's start, not from the row's, and the
  feed-forward layer has dropout on its output only.
  """

  settings: MultiHeadSettings

  def setup(self) -> None:
    self.items = ItemTable(self.task.num_items, self.settings.dim, biased=False)

  @nn.compact
  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    s = self.settings
    positions = self.param("positions", layers.SMALL, (s.max_len, s.dim))
    x = x_BxLxD * s.dim**0.5 + positions[batch.positions]
    x = layers.Dropout(s.dropout)(x, batch.seeds)
    visible_BxLxL = layers.visibility(batch.positions, causal=True)
    for block in range(s.num_blocks):
      first = -queries if block == s.num_blocks - 1 else 0
      q = layers.LayerNorm()(x[:, first:])
      attend = layers.Attention(s.num_heads, s.dropout)
      x = q + attend(q, x, visible_BxLxL[:, first:], batch.seeds)
      x = layers.LayerNorm()(x)
      x += layers.FeedForward(s.dim, s.dropout)(x, batch.seeds)
    return layers.LayerNorm()(x)
