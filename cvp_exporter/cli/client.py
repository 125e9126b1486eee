"""Find the user's running exporter, and ask it. A shell's prompt waits for this, so it imports little."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec
from msgspec import Struct, json, structs

from cvp_exporter.errors import UserError
from cvp_exporter.views.nesting import matching
from cvp_exporter.views.sessions import SessionView, Snapshot, TurnRecord
from cvp_exporter.views.transitions import Transition

ADDRESS_FILE = "exporter.json"
INSTANCE = "X-Cvp-Instance"
ANSWER_S = 5.0
STARTING_S = 10.0  # that a starting exporter is given to find the running turns
SILENT_STREAM_S = 40.0  # the feed sends a comment every 15 s

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}  # for a server that listens on every interface

T = TypeVar("T")


class AbsentError(Exception):
    """The exporter is not there, or has gone away."""


class UnavailableError(UserError):
    """It may be there, but gives no answer."""


class StartingError(UnavailableError):
    """It has not found the running turns yet."""


class _Turns(Struct):
    turns: list[TurnRecord]


class _Refusal(Struct):
    matches: list[str] = []


class Exporter(Struct, frozen=True):
    """As in the file that a running exporter leaves in its state folder."""

    url: str
    token: str | None = None
    certificate: str | None = None
    instance: str | None = None  # None for an address that the user gave

    def snapshot(self, patience_s: float = STARTING_S) -> Snapshot:
        deadline_s = time.monotonic() + patience_s
        while True:
            try:
                with self._get("/api/sessions") as response:
                    return self._decoded(response, Snapshot)
            except StartingError:
                if time.monotonic() >= deadline_s:
                    raise
                time.sleep(0.1)

    def find(self, part: str) -> SessionView | None:
        """Also among the sessions that only its history holds."""
        with self._get(f"/api/sessions/{quote(part, safe='', errors='replace')}") as response:
            if response.status == HTTPStatus.CONFLICT:
                only_one(part, json.decode(response.read(), type=_Refusal).matches)
            return None if response.status == HTTPStatus.NOT_FOUND else self._decoded(response, SessionView)

    def turns(self, session_id: str) -> list[TurnRecord]:
        """The latest, newest first."""
        with self._get(f"/api/sessions/{quote(session_id, safe='')}/turns") as response:
            return [] if response.status == HTTPStatus.NOT_FOUND else self._decoded(response, _Turns).turns

    def fetch(self, path: str) -> tuple[int, str]:
        """The status and the text."""
        with self._get(path) as response:
            return response.status, response.read().decode(errors="replace")

    def transitions(self, last_event_id: str, deadline_s: float) -> Iterator[Transition]:
        """Ends when the exporter stops or falls silent, or at the deadline."""
        with suppress(AbsentError, UnavailableError), self._connection() as connection:
            connection.request("GET", "/api/events", headers=self._headers() | {"Last-Event-ID": last_event_id})
            link = connection.sock  # the connection gives it up to a response that has no length
            with self._checked(connection.getresponse()) as response:
                while (left_s := deadline_s - time.monotonic()) > 0:
                    link.settimeout(min(left_s, SILENT_STREAM_S))
                    if not (line := response.readline()).endswith(b"\n"):
                        return
                    if line.startswith(b"data:"):
                        with suppress(msgspec.ValidationError):  # a kind that a newer exporter has
                            yield json.decode(line[5:], type=Transition)

    @contextmanager
    def _get(self, path: str) -> Iterator[HTTPResponse]:
        with self._connection() as connection:
            connection.request("GET", path, headers=self._headers())
            with self._checked(connection.getresponse()) as response:
                yield response

    @contextmanager
    def _connection(self) -> Iterator[HTTPConnection]:
        """Another user may have the port by now, so the token goes only down a connection that our exporter answers."""
        try:
            with closing(self._connect()) as connection:
                connection.connect()
                connection.auto_open = False
                if self.token and self.instance:
                    connection.request("GET", "/healthz", headers=self._headers(with_token=False))
                    self._checked(connection.getresponse()).read()
                yield connection
        except TimeoutError as error:
            raise UnavailableError(f"The exporter at {self.url} does not answer.") from error
        except ssl.SSLCertVerificationError as error:
            raise UserError(f"The certificate of {self.url} is not trusted: {error.verify_message}.") from error
        except (OSError, HTTPException) as error:
            if self.instance or (isinstance(error, ConnectionRefusedError) and self._is_local()):
                raise AbsentError from error
            cause = getattr(error, "strerror", None) or "no HTTP answer; if it serves HTTPS, give https://HOST:PORT"
            raise UnavailableError(f"The exporter at {self.url} cannot be asked: {cause}.") from error

    def _connect(self) -> HTTPConnection:
        url = urlsplit(self.url)
        if url.scheme != "https":
            return HTTPConnection(url.netloc, timeout=ANSWER_S)
        context = ssl.create_default_context(cafile=self.certificate)
        if self.certificate:  # its own certificate, which need not name the loopback address
            context.check_hostname = False
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return HTTPSConnection(url.netloc, timeout=ANSWER_S, context=context)

    def _is_local(self) -> bool:
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")

    def _headers(self, with_token: bool = True) -> dict[str, str | bytes]:
        headers: dict[str, str | bytes] = {"Host": "localhost"} if self.instance else {}
        if self.token and with_token:
            if not self.token.isprintable():
                raise UserError("The token holds a line break or another control character.")
            headers["Authorization"] = f"Bearer {self.token}".encode()
        return headers

    def _checked(self, response: HTTPResponse) -> HTTPResponse:
        if self.instance and response.getheader(INSTANCE) != self.instance:
            raise AbsentError
        if response.status == HTTPStatus.UNAUTHORIZED:
            wrong = "refused the token" if self.token else "needs a token"
            raise UserError(f"The exporter at {self.url} {wrong}. Give the right one by --token-file or CVP_TOKEN.")
        if response.status == HTTPStatus.FORBIDDEN:
            raise UserError(f"The exporter at {self.url} refused this host name. Start it with --allow-host.")
        return response

    def _decoded(self, response: HTTPResponse, kind: type[T]) -> T:
        if response.status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise StartingError(f"The exporter at {self.url} is still starting.")
        try:
            return json.decode(response.read(), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(
                f"What answers at {self.url} (status {response.status}) is no exporter of this release."
            ) from error


def locate(state_dir: Path, listen: str | None = None, token: str | None = None) -> Exporter | None:
    """At `listen` or, without one, the exporter of this state folder. Asking it may yet show that it is gone."""
    own = None
    with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        own = json.decode((state_dir / ADDRESS_FILE).read_bytes(), type=Exporter)
        own = structs.replace(own, url=_url(own.url), token=token or own.token) if own.instance else None
    if listen is None or listen.endswith(":0"):  # `run` then took any free port
        return own
    url = _url(listen)
    if own is not None and own.url.startswith("https:") and urlsplit(own.url).netloc == urlsplit(url).netloc:
        return structs.replace(own, token=token)  # only its file tells which certificate to trust
    return Exporter(url, token)


def only_one(part: str, ids: list[str]) -> str | None:
    """The id that a user means by `part`."""
    if len(found := matching(part, ids)) > 1:
        raise UserError(f"{part!r} is part of several sessions' ids: {', '.join(map(repr, found[:10]))}.")
    return found[0] if found else None


def _url(listen: str) -> str:
    with suppress(ValueError):
        url = urlsplit(listen if "://" in listen else f"http://{listen}")
        if url.scheme in ("http", "https") and url.hostname and url.port and not url.username:
            return f"{url.scheme}://{_LOOPBACK.get(url.hostname, url.netloc.rpartition(':')[0])}:{url.port}"
    raise UserError(f"{listen!r} is not HOST:PORT or https://HOST:PORT.")
