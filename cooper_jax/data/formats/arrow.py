"""Parquet, and the Arrow files that Hugging Face's `save_to_disk` writes."""

from collections.abc import Iterable
from typing import IO, Any

from cooper_jax.data.table import MAX_COLUMNS, TOO_WIDE, Cursor, RowError, Rows, is_blank

_PARQUET, _ARROW_FILE, _ARROW_STREAM = MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_BATCH_ROWS, _BATCH_ROWS_WITH_FILES = 1024, 16


def rows(file: IO[bytes], head: bytes, cursor: Cursor) -> Rows:
    import pyarrow as pa

    cursor.format, cursor.unit = "Parquet" if head.startswith(_PARQUET) else "Arrow", "row"
    try:
        for batch in _batches(file, head):
            names = batch.schema.names
            if len(names) > MAX_COLUMNS:
                raise RowError(TOO_WIDE)
            if len(set(names)) < len(names):
                raise RowError(f"two columns have the same name, among {', '.join(names)[:500]}. Rename one.")
            # By way of text, or a float32 0.1 would become 0.10000000149011612.
            columns = [
                column.cast(pa.string()).cast(pa.float64()) if pa.types.is_float32(column.type) else column
                for column in batch.columns
            ]
            maps = "lossy" if any("map<" in str(t) for t in batch.schema.types) else None
            for row in pa.record_batch(columns, names=names).to_pylist(maps_as_pydicts=maps):
                cursor.number += 1
                if is_blank(row):
                    cursor.notes["blank rows skipped"] += 1
                else:
                    yield row
    except (pa.ArrowException, UnicodeError, OverflowError, MemoryError) as error:  # A damaged length may be vast.
        raise RowError(f"the {cursor.format} file is damaged or cut short ({error}). Copy it again.") from None


def _batches(file: IO[bytes], head: bytes) -> Iterable[Any]:
    from pyarrow import ipc, parquet

    if head.startswith(_PARQUET):
        table = parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
        has_files = any("binary" in str(kind) for kind in table.schema_arrow.types)
        return table.iter_batches(_BATCH_ROWS_WITH_FILES if has_files else _BATCH_ROWS, use_threads=False)
    if head.startswith(_ARROW_STREAM):
        return ipc.open_stream(file)
    reader = ipc.open_file(file)
    return map(reader.get_batch, range(reader.num_record_batches))
