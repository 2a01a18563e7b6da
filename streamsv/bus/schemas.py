"""JSON Schemas and the AsyncAPI document, made from the messages' types."""

from typing import Any

import msgspec

from streamsv.bus.messages import CALL_EVENTS, REQUESTS, ProgressEvent, Status
from streamsv.bus.topics import Topics

_MESSAGES: dict[str, type] = {**REQUESTS, **CALL_EVENTS, Status.kind: Status}


def json_schemas() -> dict[str, dict[str, Any]]:
    """Return each message's JSON Schema, by the last level of its topic."""
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {kind: draft | msgspec.json.schema(message) for kind, message in _MESSAGES.items()}


def asyncapi() -> dict[str, Any]:
    """Return the AsyncAPI document of the whole bus."""
    references, schemas = msgspec.json.schema_components(_MESSAGES.values(), ref_template="#/components/schemas/{name}")
    channels = {}
    operations = {}
    for kind, reference in zip(_MESSAGES, references, strict=True):
        level = "worker" if kind == Status.kind else "call"
        channels[kind] = {
            "address": f"{Topics().prefix}/{level}s/{{{level}}}/{kind}",
            "parameters": {level: {"description": f"The {level}'s id, percent-encoded."}},
            "messages": {kind: {"payload": reference}},
        }
        operations[kind] = {
            "action": "receive" if kind in REQUESTS else "send",
            "channel": {"$ref": f"#/channels/{kind}"},
            "bindings": {"mqtt": {"qos": 0 if kind == ProgressEvent.kind else 1, "retain": kind == Status.kind}},
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "streamsv", "version": "1", "description": "What a worker receives and sends over MQTT."},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas},
    }
