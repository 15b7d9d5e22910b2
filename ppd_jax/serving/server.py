"""The HTTP routes of `serve`."""

import asyncio
from collections.abc import AsyncIterator
import contextlib
import logging
import socket
from typing import Any, Literal, Self

import fastapi
import pydantic
import uvicorn

from ppd_jax.errors import UserError
from ppd_jax.serving.answers import MOST_EVENTS, Answerer, Request

_log = logging.getLogger(__name__)

MOST_BYTES = 2**20
_MOST_WAITING = 1024

Id = pydantic.StrictStr | pydantic.StrictInt


class Question(pydantic.BaseModel, extra="forbid", strict=True):
  """Give `history` or `user`."""

  history: list[Id | list[Id]] | None = pydantic.Field(
    None,
    max_length=MOST_EVENTS,
    description="Item ids, oldest first. A list within it is a basket.",
  )
  user: Id | None = pydantic.Field(None, description="A user of the run's log.")
  k: int = pydantic.Field(10, ge=1)
  explain: bool = False

  @pydantic.model_validator(mode="after")
  def _within_limits(self) -> Self:
    if (self.history is None) == (self.user is None):
      raise ValueError("give exactly one of history and user")
    sizes = (len(x) if isinstance(x, list) else 1 for x in self.history or ())
    if sum(sizes) > MOST_EVENTS:
      raise ValueError(f"a history holds at most {MOST_EVENTS} items")
    return self


class Event(pydantic.BaseModel):
  item: str
  drift: float
  relevance: float


class Answer(pydantic.BaseModel):
  items: list[str]
  scores: list[float]
  source: Literal["model", "popular"]
  unknown_items: list[str]
  explanation: list[Event] | None = None


def application(answerer: Answerer) -> fastapi.FastAPI:
  waiting: asyncio.Queue[tuple[Request, asyncio.Future]] = asyncio.Queue()

  @contextlib.asynccontextmanager
  async def lifespan(_: fastapi.FastAPI) -> AsyncIterator[None]:
    worker = asyncio.create_task(_answer_in_batches(answerer, waiting))
    yield
    worker.cancel()

  # The documentation pages would load scripts from elsewhere.
  app = fastapi.FastAPI(
    title="ppd_jax", lifespan=lifespan, docs_url=None, redoc_url=None
  )
  body = {"application/json": {"schema": Question.model_json_schema()}}

  @app.get("/health")
  async def health() -> dict[str, Any]:
    run = answerer.run
    return {"status": "ready", "model": run.config.name, **run.store.counts}

  @app.post(
    "/recommend",
    response_model=Answer,
    openapi_extra={"requestBody": {"required": True, "content": body}},
  )
  async def recommend(request: fastapi.Request) -> fastapi.Response:
    asked = _parse(await _body(request), answerer)
    if waiting.qsize() >= _MOST_WAITING:
      raise fastapi.HTTPException(503, "Too many requests are waiting.")
    answer = asyncio.get_running_loop().create_future()
    waiting.put_nowait((asked, answer))
    return fastapi.responses.JSONResponse(await answer)

  return app


async def _body(request: fastapi.Request) -> bytes:
  """FastAPI's own reading would hold a body of any size."""
  body = bytearray()
  async for piece in request.stream():
    body += piece
    if len(body) > MOST_BYTES:
      raise fastapi.HTTPException(
        413, f"A body has at most {MOST_BYTES} bytes."
      )
  return bytes(body)


def _parse(body: bytes, answerer: Answerer) -> Request:
  try:
    asked = Question.model_validate_json(body)
  except pydantic.ValidationError as error:
    first = error.errors(include_input=False)[0]
    place = first["loc"][0] if first["loc"] else "body"
    raise fastapi.HTTPException(422, f"{place}: {first['msg']}") from None
  if asked.k > answerer.most_k and "k" in asked.model_fields_set:
    raise fastapi.HTTPException(
      422, f"k: at most {answerer.most_k}, the server's --max_k"
    )
  if asked.explain and not answerer.run.model.explains:
    raise fastapi.HTTPException(
      422, f"explain: {answerer.run.config.name} has no account of drift"
    )
  return answerer.request(asked.user, asked.history, asked.k, asked.explain)


async def _answer_in_batches(
  answerer: Answerer, waiting: asyncio.Queue[tuple[Request, asyncio.Future]]
) -> None:
  """Takes what arrived during the last batch, and never waits for more."""
  while True:
    batch = [await waiting.get()]
    while len(batch) < answerer.most_requests and not waiting.empty():
      batch.append(waiting.get_nowait())
    requests, futures = zip(*batch, strict=True)
    try:
      answers = await asyncio.to_thread(answerer.answer, requests)
    except Exception as error:  # These requests fail, and the server goes on.
      for future in futures:
        if not future.done():
          future.set_exception(error)
    else:
      for future, answer in zip(futures, answers, strict=True):
        if not future.done():
          future.set_result(answer)


def serve(answerer: Answerer, host: str, port: int) -> None:
  """Takes the port at once, but accepts no connection until it has compiled."""
  try:
    family, kind, protocol, _, address = socket.getaddrinfo(
      host, port, type=socket.SOCK_STREAM
    )[0]
    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)
  except OSError as error:
    raise UserError(
      f"Cannot listen on {host}:{port}: {error}. Change --host or --port."
    ) from None
  with listener:
    _log.info("Compiling.")
    answerer.warm_up()
    listener.listen(_MOST_WAITING)
    print(f"Ready at http://{host}:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(application(answerer), log_level="warning")
    uvicorn.Server(config).run([listener])
