"""The folder that a report is written to. It replaces only what an earlier report wrote there."""

import hashlib
import json

import pandas as pd

from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, write_atomically
from raytransfer.runs.tables import to_csv

PAGE = "index.html"
# The SHA-256 of each file that reports have written in the folder.
RECORD = ".report.json"
FORMAT_1_TITLE = b"<title>raytransfer: "


class ReportFiles:
    """Gathers a report's files, so that all of them are written or, if one is in the way, none."""

    def __init__(self, out: Place) -> None:
        if (out / "run.json").exists():
            raise InputError(
                f"{out} is a run; give the report a folder of its own, such as {out / 'report'}"
            )
        if out.is_file():
            raise InputError(f"{out} is a file; give the report a folder")
        self._out = out
        self._files: dict[str, bytes] = {}

    def add(self, name: str, content: str | bytes) -> None:
        self._files[name] = content.encode() if isinstance(content, str) else content

    def add_table(self, name: str, table: pd.DataFrame) -> None:
        self.add(f"{name}.csv", to_csv(table))

    def save(self, page: str) -> Place:
        """Write the files and the HTML `page`, and give the page's path."""
        self.add(PAGE, page)
        out = self._out
        present = {name: _digest(out / name) for name in self._files if (out / name).exists()}
        record = self._record(present)
        if others := [name for name in present if present[name] not in record.get(name, ())]:
            raise InputError(
                f"the report would overwrite {out / others[0]}, which no report wrote, or which "
                "has been edited since; move it, or choose another folder"
            )
        # Both versions are recorded first, so that an interrupted report can be written again.
        for name, content in self._files.items():
            record[name] = [hashlib.sha256(content).hexdigest()]
            if name in present:
                record[name].append(present[name])
        write_atomically(out / RECORD, json.dumps(record, indent=1))
        for name, content in self._files.items():
            write_atomically(out / name, content)
        return out / PAGE

    def _record(self, present: dict[str, str]) -> dict[str, list[str]]:
        record, page = self._out / RECORD, self._out / PAGE
        if record.exists():
            try:
                return dict(json.loads(record.read_bytes()))
            except TypeError, ValueError:
                raise InputError(f"{record} is damaged; choose another folder") from None
        # Format 1 reports kept no record, and are known by their page.
        if page.is_file() and FORMAT_1_TITLE in page.read_bytes()[:300]:
            return {name: [digest] for name, digest in present.items()}
        return {}


def _digest(file: Place) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else "a folder"
