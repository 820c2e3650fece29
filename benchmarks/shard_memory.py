"""Peak memory for reading a million rows from WebDataset shards."""

import argparse
import io
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.common import peak_bytes, save_result
from conceptlens import read_data

_ROWS_A_SHARD = 100_000


def _write_shard(path: Path, rows: int, photo_bytes: int) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for row in range(rows):
            for ending, content in (("jpg", bytes(photo_bytes)), ("txt", b"a red kite over a beach")):
                member = tarfile.TarInfo(f"{row}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            archive.members.clear()  # type: ignore[attr-defined]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=10, help=f"of {_ROWS_A_SHARD:,} rows")
    parser.add_argument("--photo-bytes", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        _write_shard(first := Path(scratch, "0.tar"), _ROWS_A_SHARD, args.photo_bytes)
        for number in range(1, args.shards):
            Path(scratch, f"{number}.tar").hardlink_to(first)
        before, start = peak_bytes(), time.process_time()
        rows = len(read_data(scratch))
        seconds, shard_bytes = time.process_time() - start, first.stat().st_size * args.shards
    figures = {
        "rows": rows,
        "shards_gb": round(shard_bytes / 1e9, 1),
        "bytes_a_row": round((peak_bytes() - before) / rows),
    }
    save_result("shard_memory", {**figures, "seconds": round(seconds)})


if __name__ == "__main__":
    main()
