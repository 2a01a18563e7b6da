"""Twilio's signature on the request that opens a stream."""

import base64
import hmac
from urllib.parse import urlsplit

from streamsv.plugin.dialect import same_secret


def is_signed(signature: str, auth_token: str, public_url: str) -> bool:
    """Check Twilio's signature, which may be of the URL with or without its port, and with or without a last slash."""
    url = urlsplit(public_url)
    host = url.netloc.removesuffix(f":{url.port}")
    path = url.path.rstrip("/")
    spellings = (f"{url.scheme}://{at}{path}{end}" for at in (host, f"{host}:{url.port or 443}") for end in ("", "/"))
    digests = (hmac.digest(auth_token.encode(), spelling.encode(), "sha1") for spelling in spellings)
    return any(same_secret(signature, base64.b64encode(digest).decode()) for digest in digests)
