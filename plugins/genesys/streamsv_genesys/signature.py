"""AudioHook's HTTP message signature on the request that opens a session."""

import base64
import hmac
import re

from streamsv.plugin.dialect import Handshake, same_secret

_COVERED = {
    "@request-target",
    "@authority",
    "audiohook-organization-id",
    "audiohook-session-id",
    "audiohook-correlation-id",
    "x-api-key",
}
_MAX_AGE, _SKEW = 10, 3  # seconds
_INPUT = re.compile(r"([\w*.-]+)=(\(([^()]*)\)(.*))")


def fault(handshake: Handshake, secret: bytes, now: float) -> str | None:
    """Say why the signature will not do, if it will not."""
    headers = handshake.headers
    if not (found := _INPUT.fullmatch(headers.get("signature-input", "").strip())):
        return "the request is not signed"
    label = found[1]
    signed = found[2]
    names = [name.strip('"') for name in found[3].split()]
    parameters = {key: value.strip('"') for key, _, value in (pair.partition("=") for pair in found[4].split(";"))}
    values = {**headers, "@request-target": handshake.target, "@authority": headers.get("host", "")}
    if not _COVERED <= set(names) <= set(values) or len(set(names)) < len(names):
        return "the signature does not cover the request"
    lines = [*(f'"{name}": {values[name].strip()}' for name in names), f'"@signature-params": {signed}']
    digest = base64.b64encode(hmac.digest(secret, "\n".join(lines).encode(errors="replace"), "sha256")).decode()
    if not same_secret(headers.get("signature", "").strip(), f"{label}=:{digest}:"):
        return "the signature is wrong: check the secret, and that no proxy changes the host or the path"
    if parameters.get("keyid") != headers["x-api-key"] or len(parameters.get("nonce", "")) < 22:
        return "the signature's key or nonce is wrong"
    created, expires = (parameters.get(name, "") for name in ("created", "expires"))
    if not all(re.fullmatch("[0-9]{1,12}", time) for time in (created, expires or created)):
        return "the signature has no time"
    if not -_SKEW <= now - int(created) <= _MAX_AGE + _SKEW or (expires and now > int(expires) + _SKEW):
        return "the signature has expired: check this machine's clock"
    return None
