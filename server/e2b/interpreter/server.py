"""The HTTP API that E2B's code interpreter SDKs call. It listens once the default contexts are warm."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import orjson
from aiohttp import web
from contexts import Cell, Context, Contexts
from languages import Refusal

PORT = 49999
# The daemon has the limit for code. This one only has to be no smaller.
MAX_REQUEST_BYTES = 64 << 20
# Proxies commonly drop a connection that is silent for a minute.
KEEPALIVE_INTERVAL_S = 30

routes = web.RouteTableDef()
contexts = Contexts()


async def read_body(request: web.Request, **types: type) -> dict[str, Any]:
    """The fields of a request's JSON that are not null. Each must have its type, and a dict must hold text."""
    try:
        body = orjson.loads(await request.read() or b"{}")
    except orjson.JSONDecodeError as error:
        raise Refusal(f"the request is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal("the request is not a JSON object")
    fields = {name: body[name] for name in types if body.get(name) is not None}
    for name, value in fields.items():
        texts = value.values() if isinstance(value, dict) else [value]
        if not isinstance(value, types[name]) or not all(isinstance(text, str) for text in texts):
            raise Refusal(f"`{name}` must be {'text' if types[name] is str else 'an object of texts'}")
    return fields


def context_of(context_id: str) -> Context:
    if context_id not in contexts.by_id:
        raise web.HTTPNotFound(text=f"Context {context_id} not found")
    return contexts.by_id[context_id]


@routes.get("/health")
async def health(_: web.Request) -> web.Response:
    return web.json_response("OK")


@routes.post("/execute")
async def execute(request: web.Request) -> web.StreamResponse:
    """Answers with a line of JSON for each output. The daemon adds `sandbox_env`, the sandbox's own variables."""
    body = await read_body(request, code=str, context_id=str, language=str, env_vars=dict, sandbox_env=dict)
    if "code" not in body:
        raise Refusal("the request has no `code`")
    if body.get("context_id") and body.get("language"):
        raise Refusal("give a context or a language, not both")
    if body.get("context_id"):
        context = context_of(body["context_id"])
    else:
        context = contexts.default(body.get("language"))
    cell = Cell(body["code"], body.get("sandbox_env", {}) | body.get("env_vars", {}))
    context.language.check_variables(cell.variables)

    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)

    async def send(output: dict[str, Any]) -> None:
        await response.write(orjson.dumps(output, option=orjson.OPT_APPEND_NEWLINE))

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL_S)
            await send({"type": "keepalive"})

    pinging = asyncio.create_task(keep_alive())
    try:
        await context.execute(cell, send)
    finally:
        pinging.cancel()
    await send({"type": "end_of_execution"})
    return response


@routes.get("/contexts")
async def list_contexts(_: web.Request) -> web.Response:
    return web.json_response([context.describe() for context in contexts.by_id.values()])


@routes.post("/contexts")
async def create_context(request: web.Request) -> web.Response:
    body = await read_body(request, language=str, cwd=str)
    # Shielded, so that a client who leaves does not leave half a kernel behind.
    context = await asyncio.shield(contexts.create(body.get("language"), body.get("cwd")))
    return web.json_response(context.describe())


@routes.post("/contexts/{id}/restart")
async def restart_context(request: web.Request) -> web.Response:
    await asyncio.shield(context_of(request.match_info["id"]).restart())
    return web.json_response(None)


@routes.delete("/contexts/{id}")
async def remove_context(request: web.Request) -> web.Response:
    await asyncio.shield(contexts.remove(context_of(request.match_info["id"])))
    return web.json_response(None)


@web.middleware
async def explain_failures(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """The SDKs show a failure's body as it is."""
    try:
        return await handler(request)
    except Refusal as refusal:
        return web.Response(status=400, text=str(refusal))
    except RuntimeError as failure:
        return web.Response(status=500, text=str(failure))


async def warm_contexts(_: web.Application) -> AsyncIterator[None]:
    await contexts.warm_up()
    yield
    await asyncio.gather(*(contexts.remove(context) for context in list(contexts.by_id.values())))


if __name__ == "__main__":
    application = web.Application(middlewares=[explain_failures], client_max_size=MAX_REQUEST_BYTES)
    application.add_routes(routes)
    application.cleanup_ctx.append(warm_contexts)
    # A handler is cancelled when its client leaves, which interrupts its code.
    web.run_app(application, host="127.0.0.1", port=PORT, access_log=None, handler_cancellation=True)
