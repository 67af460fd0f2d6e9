"""Delta tables. Their folders also hold files that were removed, which only their log tells."""

from typing import Any

import pyarrow as pa

from sourceward._errors import InputError, import_extra
from sourceward._io.raw import RawFile, batch_rows, checked_names, rebatched
from sourceward._locations import Location, UnreachableError, Url

LOG = "_delta_log"


def open_delta(path: Location) -> RawFile:
    deltalake = import_extra("deltalake", "delta")
    if isinstance(path, Url) and path.plain is None:
        raise InputError(
            "deltalake takes credentials and options from the environment, and not from a URL. "
            "Set them there, as with AWS_ENDPOINT_URL, and give the plain URL."
        )
    try:
        dataset = deltalake.DeltaTable(str(path)).to_pyarrow_dataset()
    except deltalake.exceptions.DeltaError as error:
        raise InputError(
            f"deltalake cannot read this Delta table ({error}). Pass it as a Spark DataFrame, or "
            "export it as Parquet."
        ) from error
    names = checked_names(dataset.schema.names)
    schema = pa.schema(zip(names, dataset.schema.types, strict=True))

    def batches() -> Any:
        found = dataset.to_batches(
            batch_size=batch_rows(len(names)),
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
        )
        return rebatched(pa.table(batch.columns, names=names) for batch in found)

    return RawFile(schema, batches, (), is_typed=True)


def refuse_part_of_a_table(folder: Location) -> None:
    """Files under the log of a table format cannot be read without it."""
    around = [parent for parent in folder.resolve().parents if _holds(parent, LOG)]
    if tables := [*around, *(log.parent for log in folder.rglob(LOG))]:
        raise InputError(
            f"it holds files of the Delta table {tables[0]}, among them any that were removed. "
            "Give that table's own folder."
        )
    for root in (folder, folder.resolve().parent):
        if _holds(root, ".hoodie") or (
            _holds(root, "metadata") and any((root / "metadata").glob("*.metadata.json"))
        ):
            raise InputError(
                "it is a Hudi or Iceberg table, whose folder also holds removed files. Pass it as "
                "a Spark DataFrame, or export it as Parquet."
            )


def _holds(folder: Location, name: str) -> bool:
    try:
        return (folder / name).is_dir()
    except UnreachableError:  # Access is often granted to one folder, and not to those above it.
        return False
