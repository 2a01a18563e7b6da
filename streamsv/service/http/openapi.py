"""The OpenAPI document, made from the routes."""

from types import NoneType, UnionType
from typing import Any, get_args

import msgspec

from streamsv.service.http import calls, voices  # noqa: F401 (they register the routes)
from streamsv.service.http.routes import ROUTES, Problem, Route
from streamsv.service.http.uploads import TEXT_HEADER

PROBES = {
    "/healthz": "200 while the process runs.",
    "/readyz": "200 if calls can be served, or else 503 and the causes.",
    "/readyz/calls": "200 if new calls are taken, though the broker or the store be away. It is for balancers.",
    "/metrics": "Prometheus's metrics.",
}


class _Schemas:
    def __init__(self) -> None:
        self.components: dict[str, Any] = {}

    def of(self, kind: Any) -> dict[str, Any]:
        if isinstance(kind, UnionType):
            return {"oneOf": [self.of(option) for option in get_args(kind)]}
        (schema,), found = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        self.components |= found
        return schema

    def json(self, kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": self.of(kind)}}}


def _operation(route: Route, schemas: _Schemas) -> dict[str, Any]:
    text = {"type": "string"}
    hints = route.hints
    parameters = [{"name": name, "in": "path", "required": True, "schema": text} for name in route.ids]
    if "query" in hints:
        fields = msgspec.json.schema_components([hints["query"]])[1][hints["query"].__name__]["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    success = {} if hints["return"] is NoneType else schemas.json(hints["return"])
    operation = {
        "operationId": route.function.__name__,
        "summary": route.summary,
        "security": [{"token": [route.role]}],
        "parameters": parameters,
        "responses": {
            str(route.status.value): {"description": route.status.phrase, **success},
            "default": {"description": "The cause of a refusal or a failure.", **schemas.json(Problem)},
        },
    }
    if "body" in hints:
        operation["requestBody"] = {"required": True, **schemas.json(hints["body"])}
    if "upload" in hints:
        about = "An audio file. One with no header needs its `suffix`, such as ulaw."
        operation["requestBody"] = {"required": True, "description": about, "content": {"application/octet-stream": {}}}
        parameters.append({"name": TEXT_HEADER, "in": "header", "description": "The digits said.", "schema": text})
    return operation


def openapi() -> dict[str, Any]:
    """Return the OpenAPI document of every route."""
    schemas = _Schemas()
    paths: dict[str, Any] = {
        path: {"get": {"responses": {"default": {"description": PROBES[path]}}}} for path in PROBES
    }
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamsv", "version": "1"},
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
