"""DSAN (Yuan et al. 2021). Shapes: B rows, L slots, F = 2 D features."""

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers, rows
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.peer_settings import DSANSettings
from ppd_jax.ops.entmax import entmax

_LONGEST_VECTOR = 1.5


def _capped(x: jax.Array) -> jax.Array:
  squared = (x * x).sum(-1, keepdims=True) / _LONGEST_VECTOR**2
  return x * jax.lax.rsqrt(jnp.maximum(squared, 1))


class DSAN(EncoderModel):
  """Two sparse attentions: among the events, then from a target token.

  Vectors are capped as they are looked up, not in the table itself.
  """

  settings: DSANSettings

  def setup(self) -> None:
    self.items = ItemTable(
      self.task.num_items, self.settings.dim, biased=False, unit=True
    )

  @nn.compact
  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    s, seeds_B, width = self.settings, batch.seeds, 2 * self.settings.dim
    token = self.param("token", layers.SMALL, (s.dim,))
    positions = self.param("positions", layers.SMALL, (s.max_len + 1, s.dim))
    longer = rows.extended(batch, 0)
    events = jnp.concatenate([x_BxLxD, token + 0 * x_BxLxD[:, :1]], 1)
    x_BxLxF = jnp.concatenate(
      [_capped(events), _capped(positions)[longer.positions]], -1
    )
    sparsity = layers.Dense(1, name="sparsity")

    def alpha(y_Bx1xF: jax.Array) -> jax.Array:
      return 1 + nn.sigmoid(sparsity(y_Bx1xF))

    asking = nn.relu(layers.Dense(width)(x_BxLxF))
    asking = layers.Dropout(s.dropout)(asking, seeds_B) * width**-0.5
    # A row of padding alone still needs something to attend to.
    visible_BxL = longer.valid.at[:, -2:].set(True)
    weights_BxLxL = entmax(
      asking @ x_BxLxF.mT, alpha(x_BxLxF[:, -1:]), visible_BxL[:, None]
    )
    h = weights_BxLxL @ x_BxLxF
    h = layers.LayerNorm()(h + layers.FeedForward(width, s.dropout)(h, seeds_B))
    h_BxLxF, target_Bx1xF = h[:, :-1], h[:, -1:]

    merit = nn.relu(
      layers.Dense(width)(h_BxLxF)
      + layers.Dense(width, use_bias=False)(target_Bx1xF)
    )
    weights_Bx1xL = entmax(
      layers.Dense(1, use_bias=False)(merit).mT,
      alpha(target_Bx1xF),
      visible_BxL[:, None, :-1],
    )
    both = jnp.concatenate([weights_Bx1xL @ x_BxLxF[:, :-1], target_Bx1xF], -1)
    z = layers.Dropout(s.dropout)(nn.selu(layers.Dense(s.dim)(both)), seeds_B)
    return s.norm_factor * layers.unit(z)
