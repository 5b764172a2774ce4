"""OpenAI's route for embeddings."""

from __future__ import annotations

import base64
from typing import Any

from starlette.concurrency import run_in_threadpool

from tensorglass.errors import InputError
from tensorglass.generate.embedder import BATCH_TOKENS, Embedder
from tensorglass.generate.pooling import normalized
from tensorglass.serve import openai_requests
from tensorglass.serve.endpoints import Exchange

_QUICK_BYTES = 2048
"""Up to this much is tokenized on the event loop, which takes less time than a change of threads."""


async def embed(exchange: Exchange) -> Any:
    request = openai_requests.Embedding.model_validate_json(body := await exchange.request.body())
    served = exchange.model(request.model)
    if not isinstance(model := served.model, Embedder):
        raise InputError(f"{served.name} is not an embedding model")
    if (request.dimensions or 0) > model.size:
        raise InputError(f"dimensions can be at most {model.size}")
    exchange.enter_context(served.slots())
    pending = map(model._tokenize, openai_requests.as_list(request.input))
    texts = list(pending) if len(body) <= _QUICK_BYTES else await run_in_threadpool(list, pending)
    shares = [max(len(tokens) / BATCH_TOKENS, 1 / served.limits.max_batch) for tokens in texts]
    vectors = await exchange.while_connected(served.worker.call(model._embed_batch, texts, shares))

    data = []
    for position, whole in enumerate(vectors):
        vector = (normalized(whole[: request.dimensions]) if request.dimensions else whole).astype("<f4")
        embedding = vector.tolist() if request.encoding_format == "float" else base64.b64encode(vector.data).decode()
        data.append({"object": "embedding", "index": position, "embedding": embedding})
    count = sum(map(len, texts))
    served.metrics.tokens.labels(served.name, "prompt").inc(count)
    usage = {"prompt_tokens": count, "total_tokens": count}
    return {"object": "list", "data": data, "model": served.name, "usage": usage}
