"""OpenAI's route for speech to text."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.responses import PlainTextResponse

from tensorglass.errors import InputError
from tensorglass.generate.text_model import TextModel
from tensorglass.samples.audio import read_audio
from tensorglass.serve import openai_requests
from tensorglass.serve.completions import count_tokens
from tensorglass.serve.endpoints import Exchange, event_stream

_MOST_FIELDS = 32


async def transcribe(exchange: Exchange) -> Any:
    async with exchange.request.form(max_files=1, max_fields=_MOST_FIELDS) as form:
        request = openai_requests.Transcription.model_validate({key: value or None for key, value in form.items()})
        served = exchange.model(request.model)
        if not isinstance(model := served.model, TextModel) or not model._takes_audio:
            raise InputError(f"{served.name} does not transcribe speech")
        if not isinstance(file := form.get("file"), UploadFile):
            raise InputError("upload the recording as the form's file; no path or address is ever opened")
        exchange.enter_context(served.slots())
        content = await file.read()
    rate, is_verbose = model._whisper.spectrogram.rate, request.response_format == "verbose_json"
    samples = await run_in_threadpool(read_audio, content, rate, served.limits.max_audio_seconds)
    settings = request.model_dump(include={"prompt", "language", "temperature", "beams"})
    generation = await run_in_threadpool(model.generate, audio=(samples, rate), timestamps=is_verbose, **settings)
    exchange.callback(generation.close)

    async def events() -> AsyncIterator[dict[str, Any]]:
        async for _, text in served.worker.pieces([generation]):
            yield {"type": "transcript.text.delta", "delta": text.lstrip() if text == generation.text else text}
        count_tokens(served, [generation])
        yield {"type": "transcript.text.done", "text": generation.text.strip()}

    if request.stream:
        return event_stream(exchange, events())
    await exchange.while_connected(served.worker.finish([generation]))
    count_tokens(served, [generation])
    text = generation.text.strip()
    if not is_verbose:
        return {"text": text} if request.response_format == "json" else PlainTextResponse(f"{text}\n")
    segments = [{"id": position, **segment} for position, segment in enumerate(generation.segments)]
    details = {"language": generation.language, "duration": len(samples) / rate, "segments": segments}
    return {"task": "transcribe", "text": text, **details}
