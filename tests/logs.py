"""Made-up logs, and settings small enough to train on them in seconds."""

import numpy as np

from ppd_jax.data.store import EventStore
from ppd_jax.models import registry

ITEMS = 60
MAX_LEN = 8

# Every registered model, and the settings that take another code path.
VARIANTS = {name: {"model": name} for name in registry.MODELS} | {
  "ppd_plus_full": {"model": "ppd_plus", "context": "full"},
  "ppd_bayes_repeats": {"model": "ppd_bayes", "filter_seen": False},
  "sasrec_sampled": {"model": "sasrec", "loss": "sampled_softmax"},
  "gru4rec": {"model": "gru4rec", "loss": "gbce"},
  "dssrec": {"model": "dssrec", "epochs": 12},
  "bert4rec": {
    "model": "bert4rec",
    "epochs": 30,
    "learning_rate": 0.003,
    "mask_ratio": 0.2,
    "dim": 32,
  },
  "iocrec": {"model": "iocrec", "augmentations": "cose"},
}


def tiny(variant):
  """Tests that share these settings also share their compiled programs."""
  chosen = VARIANTS[variant]
  small = {
    "dim": 16,
    "max_len": MAX_LEN,
    "num_blocks": 1,
    "dropout": 0.1,
    "negatives": 16,
    "restarts": 4,
    "pretrain_epochs": 1,
  }
  own = registry.entry(chosen["model"]).settings.options()
  return {
    **{name: value for name, value in small.items() if name in own},
    "epochs": 4,
    "batch_size": 8,
    "learning_rate": 0.02,
    "optimiser": "adamw",
    "lookahead": 0.0,
    "protocol": "leave_one_out",
    **chosen,
  }


def store_of(histories, times=None, num_items=None):
  """Makes a store from each user's item indices, and perhaps their times."""
  items = np.concatenate(histories).astype(np.int32)
  num_items = num_items or items.max() + 1
  return EventStore(
    user_ids=np.array([f"u{n:03}" for n in range(len(histories))], object),
    item_ids=np.array([f"i{n:03}" for n in range(num_items)], object),
    offsets=np.cumsum([0, *map(len, histories)]),
    items=items,
    times=None if times is None else np.concatenate(times).astype(np.int64),
  )


def planted_histories(users=301):
  """Each user walks round a ring of items, seven at a step."""
  rng = np.random.default_rng(0)
  return [
    (rng.integers(ITEMS) + 7 * np.arange(rng.integers(3, 20))) % ITEMS
    for _ in range(users)
  ]


def planted():
  return store_of(planted_histories(), num_items=ITEMS)


def as_flags(values):
  return [f"--{name}={value}" for name, value in values.items()]
