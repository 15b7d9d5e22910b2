import functools

import jax
import jax.test_util
import numpy as np
import pytest
from scipy import special

from ppd_jax.ops import contrast
from ppd_jax.ops.shards import DATA
from ppd_jax.parallel import meshes

VIEWS = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32)
VALID = np.array([True, False, True, True, True, True])


def over_devices(function):
  return jax.shard_map(
    function,
    mesh=meshes.mesh(1),
    in_specs=(jax.P(None, DATA), jax.P(DATA)),
    out_specs=jax.P(DATA),
    check_vma=False,
  )


@pytest.mark.parametrize("spread", [lambda function: function, over_devices])
def test_both_losses_match_loops_on_one_device_or_several(spread):
  nce = functools.partial(contrast.info_nce, temperature=0.5)

  found = jax.jit(spread(nce))(VIEWS, VALID)
  matching = jax.jit(spread(lambda v, ok: contrast.matching_loss(*v, ok)))

  real = np.flatnonzero(VALID)
  expected = np.zeros((2, 6))
  for row in real:
    for view in (0, 1):
      logits = {
        (v, r): VIEWS[view, row] @ VIEWS[v, r] / 0.5
        for v in (0, 1)
        for r in real
        if (v, r) != (view, row)
      }
      loss = special.logsumexp([*logits.values()]) - logits[1 - view, row]
      expected[0, row] += loss / 2
    logits = VIEWS[1] @ VIEWS[0, row]
    expected[1, row] = special.logsumexp(logits[real]) - logits[row]
  np.testing.assert_allclose(
    [found, matching(VIEWS, VALID)], expected, atol=1e-5
  )


@pytest.mark.parametrize("spread", [lambda function: function, over_devices])
def test_the_symmetric_gradient_matches_finite_differences(spread):
  nce = spread(functools.partial(contrast.info_nce, temperature=2.0))
  weights = np.arange(1.0, 7.0)

  jax.test_util.check_grads(
    jax.jit(lambda views: nce(views, VALID) @ weights),
    (VIEWS,),
    order=1,
    modes=["rev"],
    eps=1e-2,
  )
