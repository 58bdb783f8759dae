"""Whatever stops a list from being read becomes a SourceError that names the file."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from crawler.errors import SourceError

_NOT_THERE = "Check the path; a URL has to start with https:// or http://."
_PERMANENT = {
    errno.EACCES: "Let this user read it.",
    errno.EPERM: "Let this user read it.",
    errno.EISDIR: "Name a file.",
    errno.ENOTDIR: "Check the path.",
    errno.ELOOP: "Check the links on the path.",
    errno.ENAMETOOLONG: "Check the path.",
}


@contextmanager
def source_errors(name: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise SourceError(f"{name}: {error}", permanent=error.permanent) from error
    except Exception as error:  # zip, XML and Arrow readers raise all sorts on a damaged file
        if isinstance(error, OSError) and error.errno:
            usual = _NOT_THERE if error.errno == errno.ENOENT else "Check the path and the disk."
            fix = _PERMANENT.get(error.errno, usual)
            raise SourceError(
                f"{error.filename or name}: {error.strerror}. {fix}",
                permanent=error.errno in _PERMANENT,
            ) from error
        cause = ascii(str(error).strip()[:200] or type(error).__name__)
        raise SourceError(
            f"{name}: the file is damaged or cut short ({cause}). Save or copy it again."
        ) from error
