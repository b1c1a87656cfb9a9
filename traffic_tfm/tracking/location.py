"""Where a project's MLflow data lies. Importing this does not import MLflow."""

import os
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx

CHAMPION = "champion"
URI_VARIABLE = "TRAFFIC_TFM_MLFLOW_URI"
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def model_name(experiment: str, task: str) -> str:
    return f"{experiment}-{task}"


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

    def champion_is(self, name: str, version: str, run_id: str) -> bool:
        """A quick look, for processes that should not spend seconds on importing MLflow. False where it cannot tell."""
        try:
            if self.uri.startswith("http"):
                query = {"name": name, "alias": CHAMPION}
                found = httpx.get(f"{self.uri.rstrip('/')}/api/2.0/mlflow/registered-models/alias", params=query).json()
                return (found["model_version"]["version"], found["model_version"]["run_id"]) == (version, run_id)
            if self.server or not (self.folder / "mlflow.db").exists():
                return not self.server
            with closing(sqlite3.connect(self.folder / "mlflow.db")) as database:
                rows = database.execute(
                    "SELECT CAST(version AS TEXT), run_id FROM registered_model_aliases JOIN "
                    "model_versions USING (name, version) "
                    "WHERE name = ? AND alias = ?",
                    [name, CHAMPION],
                )
                return rows.fetchall() in ([], [(version, run_id)])
        except (httpx.HTTPError, sqlite3.Error, ValueError, LookupError, TypeError):
            return False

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
