"""Which metrics a table shows. The first is the one that decides."""

from collections.abc import Sequence

from ppd_jax.errors import UserError
from ppd_jax.evaluation.metrics import CUTOFFS, MAIN


def choose(asked: str | Sequence[str] | None, protocol: str) -> list[str]:
  """Checks a list of names, perhaps joined by commas, or gives the default."""
  if protocol == "none":
    raise UserError(
      "--protocol=none holds nothing out, so there is nothing to score. Use "
      "another protocol."
    )
  known = [f"{kind}@{k}" for kind in ("ndcg", "hr") for k in CUTOFFS] + ["mrr"]
  usual = [MAIN, "hr@10", "mrr"]
  if protocol == "iocrec":
    known += [f"sampled_{name}" for name in known]
    usual = [f"sampled_{MAIN}", "sampled_hr@10", MAIN]
  given = asked.split(",") if isinstance(asked, str) else asked or ()
  names = [name.strip().lower() for name in given if name.strip()]
  for name in names:
    if name not in known:
      raise UserError(
        f"--protocol={protocol} has no metric {name!r}. Give --metrics some "
        f"of {', '.join(known)}."
      )
  return list(dict.fromkeys(names)) or usual
