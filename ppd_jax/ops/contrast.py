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


def _against_others(
  own_MxF: jax.Array, valid_M: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
  every_GxF, start = on_all_devices(own_MxF)
  valid_G, _ = on_all_devices(valid_M)
  others = jnp.arange(len(valid_G)) != start + jnp.arange(len(valid_M))[:, None]
  paired_MxG = valid_G & valid_M[:, None] & others
  logits_MxG = jnp.where(paired_MxG, own_MxF @ every_GxF.T, MASKED)
  normalisers_M = jax.nn.logsumexp(logits_MxG, -1)
  return normalisers_M, (every_GxF, logits_MxG, paired_MxG, normalisers_M)


@jax.custom_vjp
def _normalisers(own_MxF: jax.Array, valid_M: jax.Array) -> jax.Array:
  """Each valid row's log sum exp of its products with the other valid rows."""
  return _against_others(own_MxF, valid_M)[0]


def _gradient(kept: tuple[jax.Array, ...], weights_M: jax.Array) -> tuple:
  """The logits are symmetric, so one product serves for rows and columns."""
  every_GxF, logits_MxG, paired_MxG, normalisers_M = kept
  normalisers_G, _ = on_all_devices(normalisers_M)
  weights_G, _ = on_all_devices(weights_M)
  pull_MxG = weights_M[:, None] * jnp.exp(logits_MxG - normalisers_M[:, None])
  pull_MxG += weights_G * jnp.exp(logits_MxG - normalisers_G)
  return jnp.where(paired_MxG, pull_MxG, 0) @ every_GxF, None


_normalisers.defvjp(_against_others, _gradient)


def info_nce(
  views_2xMxF: jax.Array, valid_M: jax.Array, *, temperature: float
) -> jax.Array:
  """Returns [M]: IOCRec's Eq. (14), averaged over a row's two views.

  A view picks its partner from all 2G - 1 other views, by raw dot products.
  Eq. (14) prints only the negatives in the denominator.
  """
  own = views_2xMxF.reshape(-1, views_2xMxF.shape[-1])
  both = _normalisers(own * temperature**-0.5, jnp.tile(valid_M, 2))
  normalisers_M = both.reshape(2, -1).mean(0)
  true_M = (views_2xMxF[0] * views_2xMxF[1]).sum(-1) / temperature
  return jnp.where(valid_M, normalisers_M - true_M, 0)
