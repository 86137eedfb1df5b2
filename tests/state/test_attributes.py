"""Items take their attributes from records' fields, so a renamed field would change what is stored."""

import pytest

from tidyload.state import agenda, batches, cleaning, derived, items, pending, runs, signals

STORED = {
    items.FileItem: {
        "Boolean": "has_later mismatch reread superseded",
        "Int": "accepted_rows batch_id generation header_line ingested_at original rescued_rows rows "
        "seen_batch size source_modified tried_epoch tries",
        "JSON": "fixes",
        "Number": "rank",
        "Time": "archive_time create_time discovery_time gone_time processed_time",
        "Unicode": "archive_mode cause error etag key loss move_location queue reason revision sha256 state "
        "version_id",
    },
    items.StreamItem: {
        "Boolean": "distrusted has_holds loading paused repairing upgrading",
        "Int": "batch clean_epoch commit_attempts compaction_backlog data_files dropped_fields epoch "
        "files_loaded format last_transaction log_version max_files replaced_at rescued_rows rows "
        "run_epoch stamped_batch",
        "JSON": "earlier_options options stack table_values",
        "Number": "versions_since",
        "Time": "batch_time checked_time cleaned_time create_time deadline deploy_time filters_time "
        "listed_time relist_time reread_time",
        "Unicode": "compaction_error holder last_run listing_after log_etag long_options name open_batch "
        "rollback source table table_id table_trouble uid workflow",
    },
    agenda.AgendaItem: {
        "JSON": "readings",
        "Time": "changed_time maintained_time run_time watch_time",
    },
    batches.BatchItem: {
        "Boolean": "aborted",
        "Int": "bytes commit_epoch epoch files quarantined rescued_rows rows table_version",
        "JSON": "new_columns",
        "Time": "commit_time processed_time",
        "Unicode": "abort_reason",
    },
    cleaning.IntentItem: {
        "JSON": "files",
        "Time": "start_time",
        "Unicode": "mode",
    },
    derived._DerivedItem: {
        "Int": "announced_batch announced_rejects batch keyless_rows rows unfinished",
        "Time": "handed_over_time tried_time updated_time",
        "Unicode": "digest error waiting",
    },
    pending.PendingPageItem: {
        "Binary": "fingerprints",
        "Int": "taken total_bytes tried_epoch",
        "Time": "since",
    },
    runs.RunItem: {
        "Int": "batches expires files_cleaned files_delayed files_ingested files_skipped rows",
        "Time": "end_time start_time",
        "Unicode": "clean_error error status successor",
    },
    signals.SignalsItem: {
        "Int": "batch misfit_batch schema_batch",
        "JSON": "problems rising",
        "Unicode": "pause",
    },
    signals.SchemaChangeItem: {
        "JSON": "missing_columns new_columns",
        "Time": "time",
    },
}


@pytest.mark.parametrize("item", STORED, ids=lambda item: item.__name__)
def test_an_item_keeps_the_names_and_types_of_its_attributes(item):
    found = {each.attr_name: type(each).__name__ for each in item.get_attributes().values()}
    stored = {name: f"{kind}Attribute" for kind, names in STORED[item].items() for name in names.split()}
    assert found == stored | {"pk": "UnicodeAttribute", "sk": "UnicodeAttribute"}


def test_a_new_stream_item_has_the_values_that_conditions_compare():
    own = {"format": 3, "name": "orders", "uid": "1", "create_time": 1}
    stored = items.StreamItem("stream", "stream", **own).to_simple_dict()
    numbers = "versions_since epoch batch commit_attempts stamped_batch files_loaded rows rescued_rows"
    flags = "upgrading distrusted loading repairing paused has_holds"
    zeros = dict.fromkeys([*numbers.split(), "data_files", "compaction_backlog"], 0)
    assert stored == {"pk": "stream", "sk": "stream"} | own | zeros | dict.fromkeys(flags.split(), False)
