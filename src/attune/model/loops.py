import logging
from collections.abc import Iterator
from contextlib import contextmanager

from attune.model.errors import UnreachableError

log = logging.getLogger(__name__)


@contextmanager
def outlasting_outages(work: str) -> Iterator[None]:
    """For one round of a background loop. Any other error ends the loop, and the service with it."""
    try:
        yield
    except UnreachableError as error:
        log.warning("%s will be tried again: %s", work, error)
