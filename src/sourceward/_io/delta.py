"""Delta tables. Their folders also hold files that were removed, which only their log tells."""

from typing import Any

import pyarrow as pa
import pyarrow.dataset

from sourceward._errors import InputError, import_extra, listed
from sourceward._io.raw import Batch, RawFile, batch_rows, checked_names, rebatched
from sourceward._locations import Location, Url

# The features that leave each file's rows and names as they are stored.
_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
_WAY_OUT = "Pass it as a Spark DataFrame, or export it as Parquet."


def open_delta(path: Location) -> RawFile:
    deltalake = import_extra("deltalake", "delta")
    if isinstance(path, Url) and path.plain is None:
        raise InputError(
            "deltalake takes credentials and options from the environment, and not from a URL. "
            "Set them there, as with AWS_ENDPOINT_URL, and give the plain URL."
        )
    try:
        table = deltalake.DeltaTable(str(path))
        _refuse_features(table)
        # Delta's times are in microseconds, and far ones overflow Arrow's nanoseconds.
        options = pyarrow.dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us")
        dataset = table.to_pyarrow_dataset(parquet_read_options=options)
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"deltalake cannot read this Delta table ({error}). {_WAY_OUT}") from error
    names = checked_names(dataset.schema.names)
    schema = pa.schema(zip(names, dataset.schema.types, strict=True))

    def batches() -> Any:
        found = dataset.to_batches(
            batch_size=batch_rows(len(names)),
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
        )
        return map(Batch, rebatched(pa.table(batch.columns, names=names) for batch in found))

    return RawFile(schema, batches, (), is_typed=True, headers=dataset.schema.names)


def _refuse_features(table: Any) -> None:
    """Some releases of deltalake accept these, and then give missing cells or deleted rows."""
    features = set(table.protocol().reader_features or ()) - _PLAIN_FEATURES - {"columnMapping"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        features.add("columnMapping")
    if features:
        raise InputError(
            f"this Delta table uses {listed(sorted(features))}, which cannot be read here. "
            + _WAY_OUT
        )
