"""Files that a person has restored, which cleaning leaves alone until they are released.

A hold names a key and its bytes, not an ETag, because a restored copy can get a new one.
"""

from tidyload.state.files import file_id
from tidyload.state.records import File, Hold, Key, Stream


def _id(file: File) -> Key:
    return file_id(file.key, f"hold:{file.sha256}")


class Holds:
    def __init__(self, record: type[Hold]) -> None:
        self._record = record

    def add(self, stream: Stream, file: File) -> None:
        """Call before the object is put back."""
        if not stream.has_holds:
            stream.change([Stream.has_holds.set(True)])
        self._record(*_id(file)).save()

    def remove(self, file: File) -> None:
        self._record(*_id(file)).delete()

    def among(self, stream: Stream, files: list[File]) -> set[Key]:
        holds = self._record.find_all(map(_id, files)) if stream.has_holds else {}
        return {file.id for file in files if _id(file) in holds}
