"""Caser (Tang and Wang 2018).

Shapes: B rows, L slots, T queries (the last T slots), W events of an image,
D features.
"""

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.peer_settings import CaserSettings

_HORIZONTAL_FILTERS = 16
_VERTICAL_FILTERS = 4


def images(
  x_BxLxD: jax.Array, positions_BxL: jax.Array, size: int
) -> jax.Array:
  """Returns [B, L, W, D]: the events up to each, with zeros before them."""
  length = x_BxLxD.shape[1]
  padded = jnp.pad(x_BxLxD, ((0, 0), (size - 1, 0), (0, 0)))
  shifted = [padded[:, row : row + length] for row in range(size)]
  real_BxLxW = positions_BxL[..., None] >= jnp.arange(size)[::-1]
  return jnp.stack(shifted, 2) * real_BxLxW[..., None]


class Caser(EncoderModel):
  """Convolves the latest few events as an image.

  The mean of the window's item vectors stands for the paper's vector of each
  user, so that a new history can be served. `--lookahead` stands for its three
  next items.
  """

  settings: CaserSettings

  def setup(self) -> None:
    dim = self.settings.dim
    self.items = ItemTable(
      self.task.num_items, dim, tied=False, output_dim=2 * dim
    )

  @nn.compact
  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    s, size = self.settings, self.settings.markov_order
    image_BxTxWxD = images(x_BxLxD, batch.positions, size)[:, -queries:]
    image = image_BxTxWxD.reshape(*image_BxTxWxD.shape[:2], -1)
    vertical = self.param("vertical", layers.SMALL, (_VERTICAL_FILTERS, size))
    found = [(image_BxTxWxD * row[:, None]).sum(2) for row in vertical]
    for height in range(1, size + 1):
      strips = [
        image[..., top * s.dim : (top + height) * s.dim]
        for top in range(size - height + 1)
      ]
      filtered = layers.Dense(_HORIZONTAL_FILTERS)(jnp.stack(strips))
      found.append(nn.relu(filtered.max(0)))
    joined = layers.Dropout(s.dropout)(jnp.concatenate(found, -1), batch.seeds)
    past_BxTxL = layers.prefixes(batch, queries)
    user_BxTxD = past_BxTxL / past_BxTxL.sum(-1, keepdims=True) @ x_BxLxD
    z_BxTxD = nn.relu(layers.Dense(s.dim)(joined))
    return jnp.concatenate([z_BxTxD, user_BxTxD], -1)
