"""Streaming speaker verification for telephone calls. docs/library.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamsv.errors import InputError

__all__ = ["Client", "Decision", "InputError", "Verdict", "Verifier", "Voiceprint"]

if TYPE_CHECKING:
    from streamsv.bus.client import Client
    from streamsv.library import Verifier
    from streamsv.verify.outcomes import Decision, Verdict
    from streamsv.verify.voiceprint import Voiceprint
else:
    _HOMES = {
        "Client": "bus.client",
        "Decision": "verify.outcomes",
        "Verdict": "verify.outcomes",
        "Verifier": "library",
        "Voiceprint": "verify.voiceprint",
    }

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that the command line starts quickly."""
        if name not in _HOMES:
            raise AttributeError(f"module 'streamsv' has no attribute {name!r}")
        return getattr(import_module(f"streamsv.{_HOMES[name]}"), name)
