"""With the same weights, PPD+ is the same function in JAX and in torch."""

import functools
import types

import jax
import numpy as np
import pytest
import torch

from benchmarks import torch_reference
from ppd_jax.data import batches
from ppd_jax.data.histories import Histories
from ppd_jax.models.base import Task
from ppd_jax.models.ppd_plus import PPDPlus
from ppd_jax.models.settings import PPDPlusSettings
from tests import numpy_ppd_plus

ITEMS, LENGTH = 70, 16
# The paper's values would hide errors in these two terms below the tolerance.
OPTIONS = {"dropout": 0.0, "cluster_weight": 0.05, "centroid_decay": 0.7}
SETTINGS = PPDPlusSettings(
  **torch_reference.SETTINGS | OPTIONS, dim=12, max_len=LENGTH
)
WEIGHTS = numpy_ppd_plus.random_weights(SETTINGS, ITEMS)

close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def batch():
  """Histories of every length, and the empty rows that end an epoch."""
  rng = np.random.default_rng(0)
  lengths = np.arange(2 * (LENGTH + 1)) % (LENGTH + 1)
  histories = Histories.of_lists(rng.integers(ITEMS, size=n) for n in lengths)
  return batches.windows(histories, LENGTH)._replace(
    targets=rng.integers(ITEMS, size=(len(lengths), 1)),
    counted=lengths[:, None] > 0,
  )


@pytest.fixture(scope="module")
def ours(batch):
  model = PPDPlus(SETTINGS, Task(num_items=ITEMS, filter_seen=False))

  def mean_loss(params, batch):
    loss, statistics = model.apply(
      WEIGHTS | {"params": params}, batch, method="objective"
    )
    return loss / batch.counted.sum(), statistics

  def look_inside(model, batch):
    trace = model.trace(model.items(batch.items), batch, 1)
    return trace, model.score(model.query(batch))

  @jax.jit
  def everything(weights, batch):
    (loss, statistics), gradients = jax.value_and_grad(mean_loss, has_aux=True)(
      weights["params"], batch
    )
    _, moved = model.apply(
      weights, statistics, method="advance", mutable="state"
    )
    trace, logits = model.apply(weights, batch, method=look_inside)
    return {
      "loss": loss,
      "gradients": gradients,
      "state": moved["state"],
      "trace": trace,
      "logits": logits,
    }

  return types.SimpleNamespace(**jax.device_get(everything(WEIGHTS, batch)))


@pytest.fixture(scope="module")
def theirs(batch):
  model = torch_reference.from_weights(WEIGHTS, **OPTIONS)
  optimiser = torch_reference.make_optimiser(model, 1e-3)
  outputs = torch_reference.train_step(
    model, optimiser, *torch_reference.tensors(batch)
  )
  return types.SimpleNamespace(
    model=model, **jax.tree.map(torch.Tensor.detach, outputs)._asdict()
  )


def test_memberships_agree(ours, theirs, batch):
  memberships = np.exp(ours.trace.clustering.log_memberships_LxC)

  close(memberships[batch.valid], theirs.memberships_BxLxC.numpy()[batch.valid])


def test_cuts_agree(ours, theirs):
  np.testing.assert_array_equal(ours.trace.cuts_BxL, theirs.cuts_BxL)
  assert ours.trace.cuts_BxL.sum() > 20


def test_selections_agree(ours, theirs, batch):
  rows = batch.counted[:, 0]
  kept = ours.trace.kept_BxTxL[rows, 0]

  np.testing.assert_array_equal(kept, theirs.kept_BxL.numpy()[rows])
  assert 0.3 < kept.sum() / batch.valid.sum() < 0.9


def test_logits_agree(ours, theirs, batch):
  rows = batch.counted[:, 0]

  close(ours.logits[rows], theirs.logits_BxN.numpy()[rows])


def test_losses_agree(ours, theirs):
  close(ours.loss, theirs.loss, rtol=1e-5)


def test_every_gradient_agrees(ours, theirs):
  renamed = torch_reference.state_dict(WEIGHTS | {"params": ours.gradients})
  parameters = dict(theirs.model.named_parameters())

  assert len(parameters) == len(jax.tree.leaves(ours.gradients))
  for name, parameter in parameters.items():
    size = float(parameter.grad.abs().max())
    assert size > 0, name
    close(renamed[name], parameter.grad, atol=1e-4 * size, err_msg=name)


def test_moved_centroids_agree(ours, theirs):
  moved = ours.state["centroids"]

  close(moved, theirs.model.centroids)
  assert np.abs(moved - WEIGHTS["state"]["centroids"]).max() > 0.1


def test_the_reference_selects_as_numpy_does_in_its_widest_buckets():
  rng = np.random.default_rng(1)
  h = rng.standard_normal((30, 200, 12), np.float32)
  cuts = rng.random((30, 200)) < np.linspace(0.003, 0.05, 30)[:, None]
  cuts[:, 0] = False

  kept = torch_reference.select(
    *map(torch.tensor, (h, cuts, np.ones_like(cuts)))
  )

  for row in range(len(h)):
    drift = numpy_ppd_plus.Drift(
      np.float64(h[row]), None, None, np.flatnonzero(cuts[row]), np.inf
    )
    expected = numpy_ppd_plus.select(drift, SETTINGS)
    assert np.flatnonzero(kept[row]).tolist() == expected.kept
