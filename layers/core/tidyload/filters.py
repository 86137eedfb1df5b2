"""Which objects a stream wants. What it does not want is neither loaded nor cleaned."""

from tidyload.settings import Settings


def why_ignored(settings: Settings, key: str, modified: float | None = None) -> str | None:
    """The rule that leaves out this key of the source's bucket. Time rules need `modified`."""
    if not key.startswith(settings.source.prefix):
        return f"it is outside the source {settings.source.uri}"
    path = key.removeprefix(settings.source.prefix)
    *_, name = segments = path.split("/")
    if not name or name.endswith("_$folder$"):
        return "it is a folder marker"
    for segment in segments:
        if segment.startswith(".") or (segment.startswith("_") and "=" not in segment):
            return f"names that start with '{segment[0]}' are hidden, as in Spark"
    if settings.exclude_glob.match(path):
        return "it matches excludeGlob"
    if settings.name_glob and not settings.name_glob.match(name):
        return "its name does not match pathGlobFilter"
    if modified is not None:
        if settings.modified_after and modified <= settings.modified_after.timestamp():
            return "it was not modified after modifiedAfter"
        if settings.modified_before and modified >= settings.modified_before.timestamp():
            return "it was not modified before modifiedBefore"
    return None
