"""Finds a deployed stream by its name."""

from tidyload import registry
from tidyload.activation import earlier_state
from tidyload.errors import SettingsError
from tidyload.locations import parse_location, volume_named
from tidyload.options import nearest
from tidyload.registry import Registration
from tidyload.settings import volumes_of
from tidyload.state import State, state_of
from tidyload.state.records import Stream


def find(name: str) -> tuple[State, Stream]:
    """The stream's state, which can be read even when its stack is gone."""
    state = state_of(name)
    if stream := earlier_state(state):
        return state, stream
    registration(name)
    return state, state.stream()


def registration(name: str) -> Registration:
    deployed = {each.name: each for each in registry.streams()}
    if name in deployed:
        return deployed[name]
    near = nearest(name, deployed)
    fix = f"Did you mean {near}?" if near else "Check the region, or create it with `tidyload deploy`."
    raise SettingsError(f"No stream named {name} is deployed. {fix}")


def key_of(stream: Stream, uri: str) -> str:
    """The key that a URI, a volume path or a path below the source stands for."""
    settings = stream.settings
    if volume := volume_named(uri):
        root = parse_location("URI", f"/Volumes/{volume.replace('.', '/')}/", volumes_of(settings.given))
        uri = root.uri + "/".join(uri.split("/")[5:])
    elif "://" not in uri:
        uri = settings.source.uri + uri
    if not f"{uri}/".startswith(settings.source.uri):
        raise SettingsError(f"{uri} is outside the source of {stream.name}, {settings.source.uri}.")
    return max(uri.removeprefix(settings.source.uri_of("")), settings.source.prefix, key=len)
