import json
import ssl
import string
import subprocess
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import Request, urlopen

# More could not be stored as a result.
_LARGEST_BODY = 64 << 20


def run(
    url: str,
    method: str,
    headers: dict[str, str],
    params: dict[str, Any],
    timeout: float,
    verify: bool,
    body: Any = None,
) -> dict[str, Any]:
    parts = urlsplit(url)
    query = "&".join(filter(None, [quote(parts.query, string.punctuation), urlencode(params, doseq=True)]))
    target = parts._replace(path=quote(parts.path, string.punctuation), query=query).geturl()
    request = Request(target, method=method.upper())
    if body is not None:
        is_text = isinstance(body, str)
        request.data = (body if is_text else json.dumps(body)).encode()
        request.add_header("Content-Type", "text/plain; charset=utf-8" if is_text else "application/json")
    for name, value in headers.items():
        # Credentials are for this server, and not for one that it redirects to.
        private = name.lower() in ("authorization", "cookie")
        (request.add_unredirected_header if private else request.add_header)(name, value)
    try:
        response = urlopen(request, timeout=timeout, context=None if verify else ssl._create_unverified_context())
    except HTTPError as refusal:
        response = refusal
        subprocess.run(["action-fail", f"HTTP {refusal.status} {refusal.reason}"], check=True)
    except OSError as error:
        sys.exit(f"{parts.hostname} did not answer: {getattr(error, 'reason', error)}")
    with response:
        return {"status_code": response.status, "headers": dict(response.headers), "body": _content(response)}


def _content(response: Any) -> Any:
    data = response.read(_LARGEST_BODY + 1)
    if len(data) > _LARGEST_BODY:
        sys.exit(f"The reply is larger than {_LARGEST_BODY >> 20} MiB.")
    text = data.decode(response.headers.get_content_charset("utf-8"), errors="replace")
    try:
        return json.loads(text) if response.headers.get_content_type().endswith("json") else text
    except ValueError:
        return text
