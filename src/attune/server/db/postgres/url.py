"""Parses a PostgreSQL connection string with libpq. No message quotes the string, which may hold a password."""

import re
import ssl
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from attune.common.errors import RefusedError, did_you_mean
from attune.common.postgres_address import LOGIN, has_keywords
from attune.config import Settings

Options = dict[str, str]
"""libpq's connection options, by their names."""

# SQLAlchemy's URLs name a driver after a plus, and are often pasted from another program's settings.
_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://")
_PORTS = re.compile(r"[\d,]*")


def usual_and_direct_options(settings: Settings) -> tuple[Options, Options]:
    """Returns the options of `database.url`, and those of `database.direct_url`, which default to the same."""
    database = settings.database
    usual = options_from(database.url or "", "The setting database.url")
    return usual, options_from(database.direct_url, "The setting database.direct_url") if database.direct_url else usual


def options_from(text: str, subject: str) -> Options:
    """Returns the options in a URL, or in a string of `keyword=value` pairs. `subject` names it in a refusal."""
    conninfo = text if has_keywords(text) else _with_login_escaped(text, subject)
    try:
        options = {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
    except (psycopg.ProgrammingError, UnicodeError) as error:
        raise _refusal(subject, str(error)) from None
    # A mistyped separator leaves the password in the port or in a name, which messages show.
    if not _PORTS.fullmatch(options.get("port", "")) or "password=" in unquote(name_of(options)):
        raise _refusal(subject)
    return _with_system_roots(options)


def name_of(options: Options) -> str:
    """Returns what messages call the database: a URL with no password and no options but those that locate it."""
    hosts = (options.get("host") or options.get("hostaddr", "")).split(",")
    ports = options.get("port", "").split(",")
    if len(ports) != len(hosts):
        ports = ports[:1] * len(hosts)
    servers = ",".join(map(_server_name, hosts, ports))
    user = f"{options['user']}@" if "user" in options else ""
    service = f"?service={options['service']}" if "service" in options else ""
    return f"postgresql://{user}{servers}/{options.get('dbname', '')}{service}"


def _server_name(host: str, port: str) -> str:
    host = f"[{host}]" if ":" in host else quote(host, safe="")
    return f"{host}:{port}" if port else host


def _with_login_escaped(url: str, subject: str) -> str:
    """Escapes a URL's login, so that libpq takes no part of a password with a slash in it for the host or the port."""
    scheme = _SCHEME.match(url)
    if not scheme:
        raise _refusal(subject)
    rest = url[scheme.end() :]
    escaped_login = ""
    if login := LOGIN.match(rest):
        rest = rest[login.end() :]
        parts = [part for part in login.group("user", "password") if part is not None]
        escaped_login = ":".join(quote(unquote(part), safe="") for part in parts) + "@"
    # With an @ in the password, the rest of that would be taken for the host, and be shown.
    if "@" in rest.partition("?")[0]:
        raise _refusal(subject)
    return f"postgresql://{escaped_login}{rest}"


def _with_system_roots(options: Options) -> Options:
    """Replaces `sslrootcert=system` by the system's file. The OpenSSL in the driver's wheel looks elsewhere."""
    if options.get("sslrootcert") != "system" or options.get("sslmode", "verify-full") != "verify-full":
        return options
    return options | {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}


def _refusal(subject: str, libpq_message: str = "") -> RefusedError:
    # libpq has no error codes for a connection string, and gives the unknown option only in its text.
    if unknown := re.search(r'invalid (?:URI query parameter:|connection option) "(.*)"', libpq_message):
        known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
        return RefusedError(f"{subject} has an option that PostgreSQL does not know.{did_you_mean(unknown[1], known)}")
    return RefusedError(
        f"{subject} is not a PostgreSQL URL such as postgresql://user:password@host:5432/attune."
        " In a password, write @ as %40, & as %26 and % as %25."
    )
