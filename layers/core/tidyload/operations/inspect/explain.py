"""One object's story. Every verdict comes from the rule that the pipeline itself applies."""

import time
from dataclasses import dataclass, field

from rich.filesize import decimal

from tidyload import aws
from tidyload.aws import objects
from tidyload.cleaning import peers
from tidyload.cleaning.archive import MAX_KEY_BYTES
from tidyload.cleaning.policy import Keep, why_not_cleaning
from tidyload.cleaning.verdicts import as_if_due, judge
from tidyload.config.filters import Ignored, is_marker, why_ignored
from tidyload.config.parameters import retention_text
from tidyload.config.routing import table_name
from tidyload.discovery.markers import Markers
from tidyload.errors import Cause
from tidyload.operations.inspect.causes import by_cause, deploy_command
from tidyload.operations.inspect.file_rows import FileRow, file_rows, queued_uploads, waiting_files
from tidyload.operations.recover.copies import Copies
from tidyload.operations.streams import key_of
from tidyload.state import State
from tidyload.state.batches import due_time
from tidyload.state.records import File, FileState, Loss, Reason, Stream
from tidyload.text import command, count, iso, moment, span

MAX_VERSIONS = 3


@dataclass(frozen=True)
class EarlierVersion:
    etag: str | None
    story: list[str]


@dataclass(frozen=True)
class Explanation:
    path: str
    ingestion_state: str | None = None
    in_source: bool | None = None  # None if S3 would not say
    ignored_because: str | None = None
    story: list[str] = field(default_factory=list)
    fix: str | None = None  # the command that moves things on
    due_time: str | None = None
    earlier: list[EarlierVersion] = field(default_factory=list)
    versions: list[FileRow] = field(default_factory=list)


@dataclass
class Chapter:
    """What there is to say of one version of the object."""

    etag: str | None
    lines: list[str] = field(default_factory=list)
    fix: str | None = None
    due_time: float | None = None

    def tell(self, line: str, fix: str | None = None) -> None:
        self.lines.append(line)
        self.fix = fix or self.fix


def explain(state: State, stream: Stream, uri: str) -> Explanation:
    """An object in the archive stands for the file that was moved there."""
    source, archive = stream.spec.source, stream.spec.archive
    if archive and uri.startswith(archive.uri):
        uri = source.uri + uri.removeprefix(archive.uri)
    if uri.startswith(source.uri_of("")):
        return Story(state, stream, uri.removeprefix(source.uri_of(""))).tell()
    if uri.startswith("s3://"):
        rule = f"it is outside the source {source.uri}"
        return Explanation(uri, ignored_because=rule, story=[f"Ignored, because {rule}."])
    return Story(state, stream, key_of(stream.spec, stream.name, uri)).tell()


class Story:
    def __init__(self, state: State, stream: Stream, key: str) -> None:
        self._state, self._stream, self._key = state, stream, key
        self._spec, self._now = stream.spec, time.time()
        self._uri = self._spec.source.uri_of(key)
        uploads = list(queued_uploads(state, stream, {key}))
        self._pending_etags = {each.etag for each in state.pending.with_keys({key})}
        waiting = list(waiting_files(state, stream, uploads))
        self._history = state.files.history(key)
        recorded = [file for file in self._history.versions if file.id not in {each.id for each in waiting}]
        self._files = [
            *reversed(waiting),
            *sorted(recorded, key=lambda file: (-file.seen_batch, -file.generation)),
        ]
        there, self._denied = None, True
        with aws.ignoring(*objects.DENIED):
            can_exist = 0 < len(key.encode()) <= MAX_KEY_BYTES
            there = objects.find(self._spec.source.bucket, key) if can_exist else None
            self._denied = False
        self._etag = there.etag if there else None
        self._modified = there.modified if there else None

    def tell(self) -> Explanation:
        """The version that is in the source comes first, then the others, newest first."""
        files = sorted(self._files, key=lambda file: not self._is_here(file))
        chapters = [self._version(file) for file in files[:MAX_VERSIONS]]
        recorded = bool(files) and (self._etag is None or self._is_here(files[0]))
        if not recorded:
            chapters.insert(0, self._unrecorded())
        if self._denied:
            chapters[0].tell("S3 does not let you look at the object, so this is only what the state says.")
        rule = why_ignored(self._spec, self._key, self._modified)
        return Explanation(
            self._uri,
            ingestion_state=str(files[0].state) if recorded else None,
            in_source=None if self._denied else self._etag is not None,
            ignored_because=str(rule) if rule else None,
            story=chapters[0].lines,
            fix=chapters[0].fix,
            due_time=iso(chapters[0].due_time),
            earlier=[EarlierVersion(each.etag, each.lines) for each in chapters[1:]],
            versions=list(file_rows(self._state, self._stream, files)),
        )

    def _unrecorded(self) -> Chapter:
        chapter = Chapter(self._etag)
        if self._etag is None and not self._denied and self._is_folder():
            listing = self._command("files", "--prefix", self._uri)
            chapter.tell("This is a folder. Name a file in it.", listing)
        elif is_marker(self._spec, self._key):
            written = f"It was written {moment(self._modified)}." if self._modified else "It is not there."
            chapter.tell(f"This is a marker, which is neither loaded nor cleaned. {written}")
            chapter.tell("It releases the files in its folder and below it that are no newer than itself.")
        elif rule := why_ignored(self._spec, self._key, self._modified):
            chapter.tell(f"Ignored, because {rule}. It is neither loaded nor cleaned.")
            self._unfilter(chapter, rule)
        elif self._denied:
            chapter.tell("It was never recorded. Letter case counts.")
        elif self._etag is None:
            chapter.tell("There is no such object, and none was recorded. Letter case counts.")
        else:
            chapter.tell("Not discovered yet: it is in the source, but its event is late or was lost.")
            every = span(self._spec.backfill_interval.total_seconds())
            chapter.tell(f"A listing finds it within {every}.", self._command("run", "--backfill"))
            if self._spec.has_many_tables and (values := self._spec.values_of(self._key)):
                chapter.tell(f"It will go to the table {table_name(values)}.")
            elif self._spec.has_many_tables:
                chapter.tell("Its path does not match pathPattern, so it will be quarantined.")
            if self._spec.ready_when and self._modified:
                self._marker(chapter, self._modified)
        return chapter

    def _marker(self, chapter: Chapter, modified: float) -> bool:
        """Returns whether a marker releases the file."""
        marker, source = Markers(self._spec).newest(self._key), self._spec.source
        if marker is None:
            chapter.tell(f"There is no {self._spec.ready_when} in its folder or above it.")
            return False
        which = f"Its marker {source.uri_of(marker.key)} was written {moment(marker.modified)}"
        chapter.tell(f"{which}." if marker.covers(modified) else f"{which}, which is before the file was.")
        return marker.covers(modified)

    def _held_back(self, chapter: Chapter, file: File) -> None:
        waited = span(self._now - file.discovery_time)
        chapter.tell(f"It has waited {waited} for its marker, {self._spec.ready_when}.")
        if not self._is_here(file):
            chapter.tell(f"It has been {'replaced' if self._etag else 'removed'} since.")
        elif self._marker(chapter, self._modified or file.discovery_time):
            line = "That marker's event is late or was lost. The next listing releases the file."
            chapter.tell(line, self._command("run", "--backfill"))
        else:  # No fix is offered, since only the sender knows whether the delivery is complete.
            chapter.tell(f"A new marker releases it. To load it without one, run `{self._about('retry')}`.")

    def _is_folder(self) -> bool:
        prefix = self._key.removesuffix("/") + "/" if self._key else ""
        listed = aws.s3().list_objects_v2(Bucket=self._spec.source.bucket, Prefix=prefix, MaxKeys=1)
        return bool(listed.get("Contents"))

    def _unfilter(self, chapter: Chapter, rule: Ignored) -> None:
        option = rule.option
        if option and option in self._spec.given:
            line = f"{option} is {self._spec.given[option]}. Widen it, or remove it."
            chapter.tell(line, deploy_command(self._stream, {option: ""}))
        elif option and (preset := self._spec.preset):
            chapter.tell(f"With preset={preset} that leaves out what is not data. To load it, set {option}.")
        elif option:
            chapter.tell(f"By default that leaves out unfinished uploads. Rename the file, or set {option}.")
        else:
            chapter.tell("To load it, give it another name in the source.")

    def _version(self, file: File) -> Chapter:
        chapter = Chapter(file.etag)
        chapter.tell(f"Discovered {moment(file.discovery_time)}: {decimal(file.size)}, ETag {file.etag}.")
        if file.state == FileState.PENDING and file.error and file.etag not in self._pending_etags:
            self._held_back(chapter, file)
        elif file.state in (FileState.PENDING, FileState.PROCESSING):
            self._pending(chapter, file)
        elif file.in_table:
            self._loaded(chapter, file)
            self._whereabouts(chapter, file)
        else:
            self._skipped(chapter, file)
        return chapter

    def _is_here(self, file: File) -> bool:
        """An earlier version can have the ETag of the object that is there now, and is not that object."""
        if self._denied:
            return file is self._files[0] and not file.is_absent
        first, history = next(each for each in self._files if each.etag == file.etag), self._history
        is_outdated = file.in_table and file.seen_batch and history.original_of(file) is not history.latest
        return file is first and file.etag == self._etag and (not is_outdated or file is history.current)

    def _pending(self, chapter: Chapter, file: File) -> None:
        stream = self._stream
        if file.state == FileState.PROCESSING:
            chapter.tell(f"Processing: it is in batch {file.batch_id}, which has not closed yet.")
        else:
            chapter.tell(f"Pending for {span(self._now - file.discovery_time)}.")
        if file.error:
            chapter.tell(f"It was put off: {file.error}")
        run = self._state.runs.find(stream.lease.last_run) if stream.lease.last_run else None
        if run and run.error and run.status == "FAILED":
            chapter.tell(f"The last run failed: {run.error}")
        every = span(self._spec.schedule_interval.total_seconds())
        starts = {
            "events": "Runs start as files arrive",
            "schedule": f"A run starts every {every}",
            "manual": "With trigger=manual, no run starts by itself",
        }
        chapter.tell(f"The next run loads it. {starts[self._spec.trigger]}.", self._command("run"))

    def _skipped(self, chapter: Chapter, file: File) -> None:
        if file.state == FileState.SKIPPED_EXISTING:
            why = file.error or "it is older than the stream, and includeExistingFiles is false."
            chapter.tell(f"{file.state}: {why}")
        else:
            batch = f" in batch {file.batch_id}" if file.batch_id else ""
            chapter.tell(f"{file.state}{batch}: {file.error}")
        if not self._is_here(file):
            chapter.tell(f"It has been {'replaced' if self._etag else 'removed'}, so it cannot be loaded.")
        elif rule := why_ignored(self._spec, file.key):
            chapter.tell(f"It is ignored now, because {rule}.")
            self._unfilter(chapter, rule)
        elif file.state == FileState.SKIPPED_EXISTING:
            # No fix is offered, since only a person can know whether the table lacks its rows.
            chapter.tell(
                "It is never cleaned. The table may have its rows already, and loading it would then double "
                f"them. If it has none, run `{self._about('retry')}`."
            )
        else:
            chapter.tell("It has no rows in the table, and is never cleaned.")
            self._advise(chapter, file)

    def _advise(self, chapter: Chapter, file: File) -> None:
        """A retry helps only where the fault is not known to lie in the file's bytes and the options."""
        groups = by_cause(self._state, self._stream, [file.id]) if file.fixes else []
        if deploy := next((group.command for group in groups), None):
            chapter.tell("Fix the file and upload it again, or set options, which tries it again.", deploy)
        elif file.cause in (None, Cause.UNKNOWN, Cause.CRASHED):
            chapter.tell("It can be read again.", self._about("retry"))
        elif file.cause in (Cause.COLUMN_TYPE, Cause.NEW_COLUMN):
            chapter.tell("Fix the file and upload it again, or change the table or the options and retry it.")
        else:
            chapter.tell(
                "Fix the file and upload it again, or deploy with other options, which tries it again."
            )

    def _loaded(self, chapter: Chapter, file: File) -> None:
        if file.state == FileState.SKIPPED_DUPLICATE:
            original = self._history.original_of(file)
            etag = original.etag if original else None
            chapter.tell(f"{file.state}: the same bytes were loaded under the ETag {etag}.")
            return
        batch = self._state.batches.find(file.batch_id or 0)
        version = f", table version {batch.table_version}" if batch and batch.table_version else ""
        rescued = f", {file.rescued_rows:,} with _rescued_data" if file.rescued_rows else ""
        rows = count(file.rows or 0, "row") + rescued
        chapter.tell(f"Loaded {moment(file.processed_time or 0)} in batch {file.batch_id}{version}: {rows}.")
        if (file.header_line or 0) > 1:
            chapter.tell(f"Line {file.header_line} was taken as its header.")
        if file.reread:
            chapter.tell(
                "Nothing confirms that it is empty, so it is not cleaned. A listing reads it again once the "
                "table has its names, or the options change."
            )
        if file.is_lost:
            chapter.tell("Rows of it were missing when the table was found damaged.", self._command("verify"))
        elif file.loss == Loss.GIVEN_UP:
            chapter.tell(f"Its lost rows were given up, which left {file.accepted_rows:,}.")
        elif file.accepted_rows is not None:
            chapter.tell(
                f"Rows were deleted on purpose, which left {file.accepted_rows:,}. They are not loaded again."
            )

    def _whereabouts(self, chapter: Chapter, file: File) -> None:
        if file.archive_time and file.move_location:
            chapter.tell(f"Moved {moment(file.archive_time)} to {file.move_location}.")
        elif file.archive_time:
            chapter.tell(f"Deleted {moment(file.archive_time)}.")
        if self._is_here(file) and file.is_absent:
            line = "It is back in the source, which has not been noticed yet. It will not be loaded again."
            chapter.tell(line, self._command("run", "--backfill"))
        elif self._is_here(file):
            self._cleaning(chapter, file)
        elif not file.archive_time and (others := Copies(self._stream).cleaned_by_others(file)):
            where = f"moved it to {others[-1].move_location}" if others[-1].move_location else "deleted it"
            chapter.tell(f"Another stream has {where}. Its rows stay.")
        elif not file.archive_time:
            what = "replaced" if self._etag else "removed or replaced"
            chapter.tell(f"Someone else {what} it, so there is nothing to clean. Its rows stay.")
        elif self._etag is None and not self._denied:
            self._way_back(chapter, file)

    def _way_back(self, chapter: Chapter, file: File) -> None:
        with aws.ignoring(*objects.DENIED):
            if Copies(self._stream).elsewhere(self._history.same_bytes(file)):
                chapter.tell("It can be put back, without being loaded again.", self._about("restore"))
            else:
                chapter.tell("No copy of it is left, so it cannot be restored. Its rows stay.")

    def _cleaning(self, chapter: Chapter, file: File) -> None:
        stream, retention = self._stream, retention_text(self._spec)
        if not file.seen_batch:
            line = f"It came back to the source. It is not loaded again, and its {retention} start anew."
            chapter.tell(line, self._command("run"))
        if self._state.decisions.held_among(stream, [file]):
            line = "It was restored, and is held back from cleaning until it is released."
            return chapter.tell(line, self._about("restore", "--release"))
        if keep := why_not_cleaning(stream):
            return chapter.tell(f"Not cleaned: {keep.message}", keep.fix)
        if not file.seen_batch:
            return None
        try:
            # As if it were due, so that what would keep it then is told in time.
            (verdict,) = judge(self._state, stream, [file], stream.lease.epoch + 1, self._now, as_if_due)
        except peers.CannotClean as error:
            return chapter.tell(str(error))
        self._timing(chapter, file, free=not isinstance(verdict, Keep))
        if isinstance(verdict, Keep):
            chapter.tell(verdict.message, verdict.fix)
        elif file.reason == Reason.REMOVAL_FAILED:
            retry_time = file.rank or 0
            when = f"after {moment(retry_time)}" if retry_time > self._now else "by the next run that cleans"
            chapter.tell(f"The last try failed: {file.error}")
            chapter.tell(f"It is tried again {when}.")

    def _timing(self, chapter: Chapter, file: File, *, free: bool) -> None:
        spec, retention = self._spec, retention_text(self._spec)
        fate = f"moved to {spec.archive.uri}" if spec.clean_source == "MOVE" and spec.archive else "deleted"
        batch = self._state.batches.find(file.seen_batch)
        chapter.due_time = due = due_time(batch, self._stream)
        by = "run" if spec.when_idle else "run that has files to load"
        if batch is None or batch.commit_time is None or due is None:
            then = f"It can be {fate} {retention} after that, in a later run."
            chapter.tell(f"It waits for the next run to give it a commit_time. {then}", self._command("run"))
        elif due > self._now:
            chapter.tell(f"Its commit_time is {moment(batch.commit_time)}, and it is kept for {retention}.")
            chapter.tell(f"After {moment(due)}, in {span(due - self._now)}, it is {fate} by the first {by}.")
        elif free:
            chapter.tell(f"Due since {moment(due)}. It is {fate} by the next {by}.", self._command("clean"))
        else:
            chapter.tell(f"Due since {moment(due)}.")

    def _command(self, name: str, *words: str) -> str:
        return command(name, self._stream.name, *words)

    def _about(self, name: str, *words: str) -> str:
        return self._command(name, self._uri, *words)
