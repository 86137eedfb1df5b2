"""What the ingest function does. It alone reads the source's files."""

from collections.abc import Callable

from tidyload import aws
from tidyload.loading.fallbacks import Fallbacks
from tidyload.loading.ingest import ingest
from tidyload.state import State
from tidyload.workflow import probes
from tidyload.workflow.handling import Event, count, logger, open_batch


def act(state: State, event: Event, seconds_left: Callable[[], float]) -> Event:
    if event.get("action") == "check":
        return probes.check_ingest(state.stream(), event.get("folder"))
    fallbacks = Fallbacks()
    try:
        result = ingest(state, open_batch(state, event), event["slice"], seconds_left, fallbacks)
    except aws.SERVICE_ERRORS as error:
        # Returned, not raised, so that commit can tell it from a death that a file may have caused.
        return {"outage": str(error)[:300]}
    finally:
        if fallbacks.reads or fallbacks.downloads:
            logger.info("some files took a slower path", reads=fallbacks.reads, downloads=fallbacks.downloads)
        count(ReadFallbacks=fallbacks.reads.total(), DownloadFallbacks=fallbacks.downloads.total())
    return {"files": len(result.outcomes) if result else 0}
