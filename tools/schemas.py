"""Write docs/api from the messages' types and the routes. A test holds the two together.

usage: python tools/schemas.py
"""

import json
from pathlib import Path

from streamsv.bus.schemas import asyncapi, json_schemas
from streamsv.service.http.openapi import openapi

FOLDER = Path(__file__).parents[1] / "docs/api"


def documents() -> dict[str, str]:
    found = {
        "asyncapi.json": asyncapi(),
        "openapi.json": openapi(),
        **{f"{kind}.schema.json": schema for kind, schema in json_schemas().items()},
    }
    return {name: json.dumps(document, indent=2) + "\n" for name, document in found.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in documents().items():
        (FOLDER / name).write_text(text)
