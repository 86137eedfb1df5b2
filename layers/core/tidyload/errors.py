"""Errors, classed by what the caller does next."""


class TidyloadError(Exception):
    """An expected failure, whose message is written for the user."""


class SettingsError(TidyloadError):
    """The settings are wrong. The message gives the fix."""


class FileFault(TidyloadError):
    """The file's own content is at fault: quarantine it as SKIPPED_CORRUPTED."""


class FileTooLarge(FileFault):
    """The file is past a stated limit: quarantine it as SKIPPED_UNREADABLE."""


class Halted(TidyloadError):
    """The table and the state disagree. Nothing is loaded until a person decides."""


class LeaseLost(TidyloadError):
    """This step's run was stopped or replaced, so the step must change nothing more."""
