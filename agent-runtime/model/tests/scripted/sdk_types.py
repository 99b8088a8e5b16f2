"""Holds JSON against the types of the official `anthropic` and `openai` SDKs.

`sdk_types.py write FILE` turns the installed SDKs' types into JSON Schemas, since importing them takes seconds.
`sdk_types.py check FILE` reads lines of a type's name, a space and JSON. For each it prints what is wrong, or nothing.
"""

import json
import sys
from pathlib import Path

# The scripted server adds these to its replies, as real servers add fields that no SDK knows yet.
UNKNOWN_FIELDS = {"extra_content", "reasoning_content", "not_yet_known"}


def write(file):
    from anthropic.types import ModelInfo, RawMessageStreamEvent, message_create_params
    from openai.types.chat import ChatCompletionChunk, completion_create_params
    from openai.types.responses import ResponseStreamEvent, response_create_params
    from pydantic import TypeAdapter

    types = {
        "messages-request": message_create_params.MessageCreateParamsStreaming,
        "messages-event": RawMessageStreamEvent,
        "model-info": ModelInfo,
        "responses-request": response_create_params.ResponseCreateParamsStreaming,
        "responses-event": ResponseStreamEvent,
        "chat-request": completion_create_params.CompletionCreateParamsStreaming,
        "chat-event": ChatCompletionChunk,
    }
    file.write_text(json.dumps({name: closed(TypeAdapter(kind).json_schema()) for name, kind in types.items()}))


def closed(schema):
    """The schema, refusing the fields that its objects do not name."""
    for definition in [schema, *schema.get("$defs", {}).values()]:
        if "properties" in definition:
            definition["additionalProperties"] = False
    return schema


def without_unknown(fields):
    return {name: value for name, value in fields.items() if name not in UNKNOWN_FIELDS}


def check(file):
    import jsonschema_rs

    schemas = json.loads(file.read_text())
    validators = {}
    for line in sys.stdin:
        name, text = line.split(" ", 1)
        if name not in validators:
            validators[name] = jsonschema_rs.Draft202012Validator(schemas[name])
        value = json.loads(text, object_hook=without_unknown)
        error = None if validators[name].is_valid(value) else next(validators[name].iter_errors(value))
        print(f"at {error.instance_path}, {error.message[:2000]!r}" if error else "", flush=True)


{"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
