"""A reload in one call, with no preview and no update of the derived tables."""

from tidyload.operations import silent
from tidyload.operations.recover.reload import choose, replace_rows


def reload(state, keys, *, force=False):
    """Reload the files with these keys, or in these folders."""
    return replace_rows(state, choose(state, keys), silent, force=force, previewed=None)
