"""Turns each operation of the OpenAPI document into methods of the asynchronous client."""

import keyword
import re
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

JSON = "application/json"
BYTES = "application/octet-stream"
SCHEMAS = "#/components/schemas/"

PRELUDE = '''"""A method for each route."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import BinaryIO, cast

from typing_extensions import Unpack

from .. import schemas
from ..request import Request, fill
from .stream import Stream
from .transport import Transport


class Routes(Transport):
'''


@dataclass
class Call:
    """What all methods of one operation share."""

    name: str
    summary: str
    parameters: list[str] = field(default_factory=list)
    request_arguments: list[str] = field(default_factory=list)

    def method(self, name: str, returns: str, body: str, *, is_async: bool = False, note: str = "") -> str:
        """`body` refers to the call's `Request` as `request`."""
        return (
            f"    {'async ' if is_async else ''}def {name}({', '.join(self.parameters)}) -> {returns}:\n"
            f"        {f'{self.summary}. {note}'.strip()!r}\n"
            f"        request = Request({', '.join(self.request_arguments)})\n"
            f"        return {body}\n"
        )


class Routes:
    def __init__(self, document: Json) -> None:
        self.paths: Json = document["paths"]
        self.schemas: Json = document["components"]["schemas"]

    def source(self) -> str:
        methods = []
        for path, operations in self.paths.items():
            for verb, operation in operations.items():
                methods += self.methods(self.call(verb, path, operation), operation)
        return PRELUDE + "\n".join(methods)

    def call(self, verb: str, path: str, operation: Json) -> Call:
        """The parts of the path are positional, and the fields of the body or the query are keywords."""
        call = Call(identifier(operation["operationId"]), operation["summary"])
        parts = [identifier(part) for part in re.findall(r"{(\w+)}", path)]
        call.parameters = ["self", *(f"{part}: str" for part in parts)]
        call.request_arguments = [repr(verb.upper()), f"fill({', '.join([repr(path), *parts])})"]

        content = operation.get("requestBody", {}).get("content", {})
        if BYTES in content:
            call.parameters.append("content: bytes | BinaryIO")
            call.request_arguments.append("content=content")
        body = operation.get("x-request") or content.get(JSON, {}).get("schema")
        fields = body or query_of(operation)
        keywords = []
        if any(parameter["name"] == "Idempotency-Key" for parameter in operation["parameters"]):
            keywords += ["*", "idempotency_key: str | None = None"]
            call.request_arguments.append("idempotency_key=idempotency_key")
        # A stream that takes nothing still starts with an empty object, which `Request` supplies.
        if fields and not self.is_empty(fields):
            annotation = self.annotation(fields, operation["operationId"], "Request")
            if self.is_record(fields):
                keywords.append(f"**fields: Unpack[{annotation}]")
            else:
                call.parameters.append(f"fields: {annotation}")
            call.request_arguments.append("body=fields" if body else "query=fields")
        call.parameters += ["/", *keywords]
        return call

    def methods(self, call: Call, operation: Json) -> list[str]:
        if "x-result" in operation:
            result = self.annotation(operation["x-result"], operation["operationId"], "Result")
            return [call.method(call.name, f"AbstractAsyncContextManager[Stream[{result}]]", "self._stream(request)")]

        [(media_type, answer)] = operation["responses"]["200"]["content"].items()
        if media_type != JSON:
            chunks = call.method(f"{call.name}_chunks", "AsyncIterator[bytes]", "self._chunks(request)")
            # Server-sent events may never end, so they cannot be read whole.
            if media_type == "text/event-stream":
                return [chunks]
            return [call.method(call.name, "bytes", "await self._bytes(request)", is_async=True), chunks]

        result = self.annotation(answer["schema"], operation["operationId"], "Result")
        methods = [call.method(call.name, result, f"cast({result!r}, await self._json(request))", is_async=True)]
        properties = self.resolved(answer["schema"]).get("properties", {})
        if {"items", "next"} <= properties.keys():
            item = self.annotation(properties["items"]["items"], operation["operationId"], "Item")
            name = "iter_" + call.name.removeprefix("list_")
            methods.append(call.method(name, f"AsyncIterator[{item}]", "self._items(request)", note="All pages."))
        return methods

    def annotation(self, schema: Json, operation_id: str, role: str) -> str:
        """The schema's Python type. One that has no name gets that of its operation and role."""
        if isinstance(schema, dict) and schema.get("type") == "null":
            return "None"
        if isinstance(schema, dict) and "$ref" in schema:
            return "schemas." + str(schema["$ref"]).removeprefix(SCHEMAS)
        name = operation_id[0].upper() + operation_id[1:] + role
        if self.schemas.setdefault(name, schema) != schema:
            raise ValueError(f"two schemas would be named {name}")
        return f"schemas.{name}"

    def resolved(self, schema: Json) -> Json:
        if not isinstance(schema, dict):
            return {}
        return self.resolved(self.schemas[schema["$ref"].removeprefix(SCHEMAS)]) if "$ref" in schema else schema

    def is_empty(self, schema: Json) -> bool:
        schema = self.resolved(schema)
        has_fields = any(schema.get(key) for key in ("properties", "additionalProperties", "allOf", "anyOf", "oneOf"))
        return schema.get("type") == "object" and not has_fields

    def is_record(self, schema: Json) -> bool:
        """Whether it has one fixed set of fields, and is no union or map."""
        schema = self.resolved(schema)
        if "allOf" in schema:
            return all(map(self.is_record, schema["allOf"]))
        return "properties" in schema and not {"oneOf", "anyOf"} & schema.keys()


def query_of(operation: Json) -> Json | None:
    """The query's parameters as the fields of one object."""
    query = [parameter for parameter in operation["parameters"] if parameter["in"] == "query"]
    if not query:
        return None
    return {
        "type": "object",
        "properties": {parameter["name"]: parameter["schema"] for parameter in query},
        "required": [parameter["name"] for parameter in query if parameter["required"]],
    }


def identifier(camel_case: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", camel_case).lower()
    return name + "_" if keyword.iskeyword(name) else name
