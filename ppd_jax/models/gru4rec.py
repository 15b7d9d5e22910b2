"""GRU4Rec (Hidasi et al. 2016). Shapes: B rows, L slots, D features."""

from flax import linen as nn
import jax
import jax.numpy as jnp

from ppd_jax.data.batches import Batch
from ppd_jax.models import layers
from ppd_jax.models.encoder_model import EncoderModel
from ppd_jax.models.item_table import ItemTable
from ppd_jax.models.peer_settings import GRU4RecSettings


def gru(
  inputs_BxLx3D: jax.Array, recurrent_Dx3D: jax.Array, fresh_BxL: jax.Array
) -> jax.Array:
  """Runs a GRU with no biases, from a zero state wherever a history starts.

  The inputs are projected already, since one large product beats L small ones.
  """

  def step(h_BxD: jax.Array, slot: tuple) -> tuple[jax.Array, jax.Array]:
    x_Bx3D, fresh_B = slot
    h_BxD = jnp.where(fresh_B[:, None], 0, h_BxD)
    x_reset, x_keep, x_new = jnp.split(x_Bx3D, 3, -1)
    h_reset, h_keep, h_new = jnp.split(h_BxD @ recurrent_Dx3D, 3, -1)
    new_BxD = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    h_BxD = new_BxD + nn.sigmoid(x_keep + h_keep) * (h_BxD - new_BxD)
    return h_BxD, h_BxD

  start_BxD = jnp.zeros((len(fresh_BxL), len(recurrent_Dx3D)))
  slots = inputs_BxLx3D.swapaxes(0, 1), fresh_BxL.T
  return jax.lax.scan(step, start_BxD, slots)[1].swapaxes(0, 1)


class GRU4Rec(EncoderModel):
  """Tied item vectors and the shared losses, in place of the paper's own."""

  settings: GRU4RecSettings

  def setup(self) -> None:
    self.items = ItemTable(self.task.num_items, self.settings.dim, biased=False)

  @nn.compact
  def encode(self, x_BxLxD: jax.Array, batch: Batch, queries: int) -> jax.Array:
    s = self.settings
    x = layers.Dropout(s.dropout)(x_BxLxD * s.dim**0.5, batch.seeds)
    for block in range(s.num_blocks):
      recurrent = self.param(
        f"recurrent_{block}", nn.initializers.lecun_normal(), (s.dim, 3 * s.dim)
      )
      inputs = layers.Dense(3 * s.dim, use_bias=False)(x)
      x = gru(inputs, recurrent, batch.positions == 0)
    return layers.Dense(s.dim)(x[:, -queries:])
