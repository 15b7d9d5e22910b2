"""Fuzzy c-means within one row. Shapes: L events, C clusters, D features."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

# An event on a centroid would otherwise divide by zero in Eq. (32).
MIN_SQUARED_DISTANCE = 1e-6


class Clustering(NamedTuple):
  log_memberships_LxC: jax.Array
  loss: jax.Array
  pull_CxD: jax.Array  # Numerator of Eq. (33).
  mass_C: jax.Array  # Its denominator.


@functools.partial(jax.jit, static_argnames="fuzzifier")
def cluster(
  h_LxD: jax.Array,
  valid_L: jax.Array,
  centroids_CxD: jax.Array,
  *,
  fuzzifier: float,
) -> Clustering:
  """Computes PPD+ Eq. (32) to (34), the memberships in log space.

  The memberships minimise the loss, so its gradient through them is zero and
  is not computed.
  """
  squared_LxC = jnp.maximum(
    jnp.square(h_LxD).sum(-1, keepdims=True)
    - 2 * jnp.matmul(h_LxD, centroids_CxD.T, precision="highest")
    + jnp.square(centroids_CxD).sum(-1),
    MIN_SQUARED_DISTANCE,
  )
  log_memberships_LxC = jax.lax.stop_gradient(
    jax.nn.log_softmax(jnp.log(squared_LxC) / (1 - fuzzifier))
  )
  weights_LxC = jnp.exp(fuzzifier * log_memberships_LxC) * valid_L[:, None]
  return Clustering(
    log_memberships_LxC=log_memberships_LxC,
    loss=(weights_LxC * squared_LxC).sum(),
    pull_CxD=jnp.matmul(weights_LxC.T, h_LxD, precision="highest"),
    mass_C=weights_LxC.sum(0),
  )


def move_centroids(
  centroids_CxD: jax.Array,
  pull_CxD: jax.Array,
  mass_C: jax.Array,
  *,
  decay: float,
) -> jax.Array:
  """Computes PPD+ Eq. (33) and (35). A centroid with no members stays put.

  `decay` is the share of the old centroid that is kept, as in Eq. (24);
  Eq. (35) prints it as the share of the new one.
  """
  mass_Cx1 = mass_C[:, None]
  moved_CxD = decay * centroids_CxD + (1 - decay) * pull_CxD / mass_Cx1
  return jnp.where(mass_Cx1 > 1e-20, moved_CxD, centroids_CxD)
