"""OTLP over HTTP."""

import gzip
import time
import zlib
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from http.client import BadStatusLine

import requests
from urllib3.exceptions import ReadTimeoutError

from cvp_exporter import __version__
from cvp_exporter.errors import UserError
from cvp_exporter.telemetry import environment
from cvp_exporter.telemetry.answers import Answer, Verdict
from cvp_exporter.telemetry.receipts import read_receipt

DEFAULT_ENDPOINT = "http://localhost:4318"
MAX_RECEIPT_BYTES = 1 << 20

_COMPRESS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda body: gzip.compress(body, compresslevel=3),
    "deflate": lambda body: zlib.compress(body, level=3),
}
_VERDICTS = {
    **dict.fromkeys((429, 502, 503), Verdict.UNAVAILABLE),
    **dict.fromkeys((408, 504), Verdict.SLOW),
    **dict.fromkeys((400, 413, 422), Verdict.INVALID),
    500: Verdict.FAILED,
}


class HttpTransport:
    def __init__(self, signal: environment.Signal, timeout_s: float) -> None:
        self._signal, self._timeout_s = signal, timeout_s
        self._compression = environment.compression(signal)
        endpoint = environment.setting(signal, "ENDPOINT")
        self._url = endpoint.value
        if signal not in endpoint.variable:
            self._url = f"{(endpoint.value or DEFAULT_ENDPOINT).removesuffix('/')}/v1/{signal.lower()}"
        self._session = requests.Session()
        self._session.headers.update({"Content-Type": "application/x-protobuf"})
        self._session.headers.update({"User-Agent": f"cvp-exporter/{__version__}"})
        if self._compression:
            self._session.headers["Content-Encoding"] = self._compression

    def export(self, request: bytes) -> Answer:
        try:
            with self._post(_COMPRESS[self._compression](request) if self._compression else request) as response:
                body = response.raw.read(MAX_RECEIPT_BYTES, decode_content=True)
        except (requests.ReadTimeout, ReadTimeoutError):
            return Answer(Verdict.SLOW, f"no answer within {self._timeout_s:g} s")
        except requests.exceptions.SSLError as error:
            cause = "its certificate is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else "no handshake"
            return Answer(Verdict.MISCONFIGURED, f"TLS failed: {cause}; check the endpoint and the certificate files")
        except requests.exceptions.InvalidURL:
            raise UserError("the OTLP endpoint is not a valid URL") from None
        except requests.ConnectionError as error:
            if _is_no_http(error):
                return Answer(Verdict.MISCONFIGURED, "the answer is not HTTP; a gRPC port needs the protocol grpc")
            return Answer(Verdict.UNAVAILABLE, "no answer")
        status = response.status_code
        if 200 <= status < 300:
            return read_receipt(f"HTTP {status}", body, response.headers.get("Content-Type", "").lower())
        verdict = _VERDICTS.get(status, Verdict.UNAVAILABLE if status > 501 else Verdict.MISCONFIGURED)
        return Answer(verdict, f"HTTP {status}", retry_after_s=_retry_after_s(response))

    def close(self) -> None:
        self._session.close()

    def _post(self, body: bytes) -> requests.Response:
        """Files are looked for each time, so that one that is mounted late needs no restart."""
        is_tls = self._url.lower().startswith("https")
        paths = (environment.tls_file(self._signal, name) if is_tls else None for name in environment.TLS_FILES)
        authority, certificate, key = (str(path) if path else None for path in paths)
        headers = environment.headers(self._signal)
        return self._session.post(
            self._url,
            body,
            headers=headers,
            auth=(lambda request: request) if "authorization" in headers else None,  # or ~/.netrc would replace it
            timeout=self._timeout_s,
            verify=authority or True,
            cert=(certificate, key) if certificate and key else certificate,
            allow_redirects=False,  # most lead to a login page, and all would be given the token
            stream=True,
        )


def _is_no_http(error: BaseException | None) -> bool:
    while error is not None and type(error) is not BadStatusLine:  # its subclass means a connection that was closed
        error = error.__context__
    return error is not None


def _retry_after_s(response: requests.Response) -> float:
    """A date is on the backend's clock, which its `Date` tells."""
    asked = response.headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    if (until_s := _instant_s(asked)) is None:
        return 0
    return max(until_s - (_instant_s(response.headers.get("Date", "")) or time.time()), 0)


def _instant_s(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except (ValueError, OverflowError):
        return None
