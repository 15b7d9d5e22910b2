"""Losses whose negatives are the other rows of the whole batch.

Shapes: M of this device's rows, G rows on all devices, F features.
"""

import functools

import jax
import jax.numpy as jnp

from ppd_jax.ops import shards
from ppd_jax.ops.attention import MASKED


def on_all_devices(rows: jax.Array) -> tuple[jax.Array, jax.Array | int]:
  """Returns every device's rows, and where this one's start among them."""
  gather = functools.partial(jax.lax.all_gather, tiled=True)
  start = shards.first(len(rows), shards.DATA)
  return shards.over(gather, rows, shards.DATA), start


def matching_loss(
  anchors_MxF: jax.Array, partners_MxF: jax.Array, valid_M: jax.Array
) -> jax.Array:
  """Returns [M]: the log loss of picking one's partner from all partners."""
  partners_GxF, _ = on_all_devices(partners_MxF)
  valid_G, _ = on_all_devices(valid_M)
  logits_MxG = jnp.where(valid_G, anchors_MxF @ partners_GxF.T, MASKED)
  true_M = (anchors_MxF * partners_MxF).sum(-1)
  return jnp.where(valid_M, jax.nn.logsumexp(logits_MxG, -1) - true_M, 0)


def info_nce(
  views_2xMxF: jax.Array, valid_M: jax.Array, *, temperature: float
) -> jax.Array:
  """Returns [M]: IOCRec's Eq. (14), averaged over a row's two views.

  A view picks its partner from all 2G - 1 other views, by raw dot products.
  Eq. (14) prints only the negatives in the denominator.
  """
  own = views_2xMxF.reshape(-1, views_2xMxF.shape[-1])
  views, start = on_all_devices(own)
  valid, _ = on_all_devices(jnp.tile(valid_M, 2))
  others = jnp.arange(len(views)) != start + jnp.arange(len(own))[:, None]
  logits = jnp.where(valid & others, own @ views.T / temperature, MASKED)
  normalisers_M = jax.nn.logsumexp(logits, -1).reshape(2, -1).mean(0)
  true_M = (views_2xMxF[0] * views_2xMxF[1]).sum(-1) / temperature
  return jnp.where(valid_M, normalisers_M - true_M, 0)
