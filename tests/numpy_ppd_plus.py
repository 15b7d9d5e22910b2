"""PPD+ on one history, loop by loop in float64: Algorithms 1 to 3.

It shares no code with the library. Each hard decision comes with a margin,
which says how far it was from going the other way, so that a test can tell a
wrong answer from a near-tie that float32 may settle either way.
"""

import dataclasses
import fractions
import itertools
import math

import numpy as np


@dataclasses.dataclass
class Drift:
  h: np.ndarray
  memberships: np.ndarray
  divergences: np.ndarray  # 0 for the first event.
  cuts: list[int]
  margin: float

  @property
  def segments(self):
    bounds = [0, *self.cuts, len(self.h)]
    return [range(*pair) for pair in itertools.pairwise(bounds)]


@dataclasses.dataclass
class Selection:
  cosines: np.ndarray  # One for each event.
  kept: list[int]
  margin: float


def _softmax(logits):
  weights = np.exp(logits - logits.max())
  return weights / weights.sum()


def _block(x, t, seen, projections, finish, residual):
  """Eq. (27) to (31) for token t, which attends to the first `seen` tokens."""
  query, key, value = projections
  logits = x[:seen] @ key @ (x[t] @ query) / math.sqrt(x.shape[1])
  h = _softmax(logits) @ (x[:seen] @ value)
  if residual:
    h = h + x[t]
  up, down = finish["ffn"]["up"], finish["ffn"]["down"]
  hidden = np.maximum(h @ up["kernel"] + up["bias"], 0)
  h = h + hidden @ down["kernel"] + down["bias"]
  normal = (h - h.mean()) / math.sqrt(h.var() + 1e-5)
  return normal * finish["norm"]["scale"] + finish["norm"]["bias"]


def encode(params, items, settings):
  """Algorithm 1."""
  count, own = len(items), params["context_encoder"]
  x = params["items"]["inputs"][items] + params["positions"][:count]
  for block in range(settings.num_blocks):
    attention, finish = own[f"attention_{block}"], own[f"finish_{block}"]
    projections = [attention[n]["kernel"] for n in ("query", "key", "value")]
    rows = []
    for t in range(count):
      seen = t + 1 if settings.context == "causal" else count
      rows.append(_block(x, t, seen, projections, finish, settings.residual))
    x = np.array(rows)
  return x


def memberships_of(vector, centroids, fuzzifier):
  """Eq. (32), with distances floored so that none is zero."""
  distances = np.maximum(np.linalg.norm(vector - centroids, axis=1), 1e-3)
  power = 2 / (fuzzifier - 1)
  return np.array([1 / ((own / distances) ** power).sum() for own in distances])


def detect_drift(h, centroids, settings):
  """Algorithm 2."""
  psi = np.array([memberships_of(v, centroids, settings.fuzzifier) for v in h])
  kappa = np.zeros(len(h))
  for t in range(1, len(h)):
    kappa[t] = (psi[t] * np.log(psi[t] / psi[t - 1])).sum()
  cuts, margin = [], math.inf
  for t in range(1, len(h)):
    known = kappa[1 : t + 1] if settings.context == "causal" else kappa[1:]
    if len(known) < 2:
      continue
    threshold = known.mean() + known.std(ddof=1)
    margin = min(margin, abs(kappa[t] - threshold) / (threshold + 0.01))
    if kappa[t] > threshold:
      cuts.append(t)
  return Drift(h, psi, kappa, cuts, margin)


def direction_of(segment, history, sign):
  """Eq. (37) to (39) with a fixed sign: a unit or zero vector, and a margin."""
  offset = segment.mean(0) - history.mean(0)
  distance = np.linalg.norm(offset)
  if (segment == segment[0]).all():
    return (offset / distance if distance else offset), math.inf
  centred = segment - segment.mean(0)
  values, vectors = np.linalg.eigh(centred.T @ centred)
  top = vectors[:, -1]
  if sign == "mean" and distance:
    lean = top @ offset / distance
  else:
    lean = top.max() + top.min()
  # Close eigenvalues magnify any error in the vector.
  gap = 1 - values[-2] / values[-1]
  return np.copysign(1, lean) * top, min(abs(lean), gap / 100)


def select(drift, settings):
  """Algorithm 3, lines 2 to 12."""
  h, segments = drift.h, drift.segments
  directions, margins = [], []
  for segment in segments:
    history = h[: segment.stop] if settings.context == "causal" else h
    direction, margin = direction_of(h[segment], history, settings.sign)
    directions.append(direction)
    margins.append(margin)
  cosines = np.array([direction @ directions[-1] for direction in directions])
  by_event = np.repeat(cosines, [len(segment) for segment in segments])
  kept = list(segments[-1])

  if settings.selection == "none":
    kept = list(range(len(h)))
  elif settings.selection == "share":
    quota = math.ceil(fractions.Fraction(str(settings.keep_share)) * len(h))
    earlier = sorted(range(segments[-1].start), key=lambda t: (by_event[t], t))
    while len(kept) < quota:
      kept.append(earlier.pop())
    margins.extend(np.diff(np.sort(cosines[:-1])))
  elif len(segments) > 1:
    counted = np.append(cosines[:-1], 1)
    threshold = {
      "positive": 0,
      "mean": counted.mean(),
      "mean_sd": counted.mean() + counted.std(ddof=1),
    }[settings.selection]
    for segment, cosine in zip(segments[:-1], cosines[:-1], strict=True):
      margins.append(abs(cosine - threshold))
      if cosine > threshold:
        kept.extend(segment)
  return Selection(by_event, sorted(kept), min(margins))


def encode_kept(params, kept_items, settings):
  """Algorithm 3, lines 13 to 20: the CLS token's output."""
  own, table = params["cls_encoder"], params["items"]["inputs"]
  cls = own["cls"]
  if settings.cls_reads_latest:
    cls = cls + table[kept_items[-1]]
  tokens = [*table[kept_items], cls]
  last = len(kept_items)
  sequence = []
  for t, token in enumerate(tokens):
    place = t if settings.count_from == "oldest" else last - t
    sequence.append(token + params["positions"][place])
  projections = (
    own["query"]["kernel"],
    own["key_transposed"]["kernel"].T,
    own["value"]["kernel"],
  )
  return _block(
    np.array(sequence),
    last,
    len(sequence),
    projections,
    own["finish"],
    settings.residual,
  )


def logits_of(params, output):
  """Eq. (42), before its softmax."""
  return params["items"]["outputs"] @ output + params["items"]["biases"]


def random_weights(settings, num_items, seed=0):
  """Float32 weights, large enough for each to matter, and none at 0 or 1."""
  rng = np.random.default_rng(seed)
  dim = settings.dim

  def normal(*shape, scale=1.0, mean=0.0):
    return rng.normal(mean, scale, shape).astype(np.float32)

  def matrices(*names):
    return {n: {"kernel": normal(dim, dim, scale=dim**-0.5)} for n in names}

  def finish():
    return {
      "ffn": {
        name: layer | {"bias": normal(dim, scale=0.1)}
        for name, layer in matrices("up", "down").items()
      },
      "norm": {
        "scale": normal(dim, scale=0.1, mean=1),
        "bias": normal(dim, scale=0.1),
      },
    }

  first = {}
  for block in range(settings.num_blocks):
    first[f"attention_{block}"] = matrices("query", "key", "value")
    first[f"finish_{block}"] = finish()
  params = {
    "items": {
      "inputs": normal(num_items, dim, scale=1.5),
      "outputs": normal(num_items, dim, scale=0.3),
      "biases": normal(num_items),
    },
    "positions": normal(settings.max_len + 1, dim, scale=0.7),
    "context_encoder": first,
    "cls_encoder": matrices("query", "key_transposed", "value")
    | {"cls": normal(dim), "finish": finish()},
  }
  centroids = normal(settings.clusters, dim)
  return {"params": params, "state": {"centroids": centroids}}
