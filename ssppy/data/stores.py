"""Object stores, reached through pyarrow.fs. A URL's credentials are kept apart from all that is shown or stored."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl, urlencode

import pyarrow as pa
from pyarrow import fs

from ssppy.errors import DataError
from ssppy.records import NEVER_STORED, record

# A ? that no name=value follows is a glob's.
_URL = re.compile(
    r"(?P<scheme>\w[\w+]*://)(?P<keys>[^/@]*:(?!\d+/)[^@]*@)?(?P<host>[^/?]*)(?P<path>.*?)(\?(?P<query>\w+=.*))?",
    re.DOTALL,
)
_PUBLIC_OPTIONS = ("region", "scheme", "endpoint_override")


@record("store")
@dataclass(frozen=True)
class Store:
    """A bucket. After loading, its credentials come from the environment."""

    root: str  # such as s3://bucket
    options: str = ""  # those of the URL's options that say where the server is
    secret_url: str = field(default="", repr=False, compare=False, metadata=NEVER_STORED)

    @cached_property
    def _connection(self) -> tuple[fs.FileSystem, str]:
        try:
            return fs.FileSystem.from_uri(self.secret_url or f"{self.root}/?{self.options}".rstrip("?"))
        except (OSError, pa.ArrowException, ImportError, ValueError) as error:
            cause = without_credentials(str(error).replace(self.secret_url or self.root, self.root))
        raise DataError(f"{self.root} cannot be opened: {cause}")  # outside the handler, so that no context is kept

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._connection[0]

    def inner_path(self, url: str) -> str:
        return self._connection[1].rstrip("/") + url.removeprefix(self.root)

    def url(self, inner_path: str) -> str:
        return self.root + inner_path.removeprefix(self.inner_path(self.root))


def split_url(url: str) -> tuple[Store, str]:
    """The store, and the URL without credentials and options."""
    parts = _URL.fullmatch(url)
    if parts is None or parts["scheme"].startswith(("http", "ftp")):
        raise DataError(f"{without_credentials(url)} is neither a local path nor in an object store. Download it.")
    options = dict(parse_qsl(parts["query"] or ""))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if parts["scheme"] == "s3://" and endpoint:  # Arrow would first ask Amazon for the bucket's region
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        options = {"endpoint_override": endpoint, "region": region} | options
    public = {key: value for key, value in options.items() if key in _PUBLIC_OPTIONS and "@" not in value}
    secret_url = f"{parts['scheme']}{parts['keys'] or ''}{parts['host']}/?{urlencode(options)}".rstrip("?")
    root = parts["scheme"] + parts["host"]
    return Store(root, urlencode(public), secret_url), root + parts["path"].rstrip("/")


def without_credentials(message: str) -> str:
    """Cut the keys and the options out of every URL in a message."""
    message = re.sub(r"(?<=://)[^/@\s]*:(?!\d+/)[^@\s]*@", "", message)
    return re.sub(r"(://[^\s?]*)\?\w+=[^\s'\"]*", r"\1", message)
