"""Where a project's MLflow data lies. Importing this does not import MLflow."""

import os
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

URI_VARIABLE = "TRAFFIC_TFM_MLFLOW_URI"
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def without_passwords(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)


@dataclass(frozen=True)
class Location:
    folder: Path
    configured: str | None

    @property
    def server(self) -> str | None:
        return os.environ.get(URI_VARIABLE) or self.configured

    @property
    def uri(self) -> str:
        return self.server or "sqlite:///" + quote((self.folder / "mlflow.db").as_posix(), safe="/: ")

    @property
    def shown_uri(self) -> str:
        return without_passwords(self.uri)

    @property
    def artifacts(self) -> str | None:
        """None where a server chooses."""
        return None if self.uri.startswith("http") else (self.folder / "artifacts").as_uri()

    def is_unused(self) -> bool:
        return not self.server and not (self.folder / "mlflow.db").exists()

    def state(self) -> str | None:
        """Changes with every write to the project's own database. None with a server."""
        files = [] if self.server else sorted(self.folder.glob("mlflow.db*"))
        return " ".join(str(file.stat().st_mtime_ns) for file in files) or None

    def follow_move(self, old_artifacts: str) -> None:
        """With SQLite, MLflow stores absolute paths. This points them at the folder's present place."""
        with closing(sqlite3.connect(self.folder / "mlflow.db")) as database, database:
            for table, columns in _PATH_COLUMNS.items():
                for column in columns:
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old_artifacts, "new": self.artifacts},
                    )
