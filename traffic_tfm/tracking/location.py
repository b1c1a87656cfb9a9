"""Where a project's MLflow data lies. Importing this does not import MLflow."""

import os
import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx

CHAMPION = "champion"
URI_VARIABLE = "TRAFFIC_TFM_MLFLOW_URI"
_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def without_passwords(text: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", text)


@dataclass(frozen=True)
class Location:
    folder: Path
    configured: str | None
    experiment: str

    @property
    def server(self) -> str | None:
        """None where the project's own folder holds the data."""
        return os.environ.get(URI_VARIABLE) or self.configured

    @property
    def is_http(self) -> bool:
        return (self.server or "").startswith("http")

    @property
    def uri(self) -> str:
        """For `mlflow.set_tracking_uri`. It also works after the project was moved or copied."""
        if self.server:
            return self.server
        with suppress(sqlite3.Error):  # MLflow reports a database that it cannot use
            self._follow_move()
        return "sqlite:///" + quote(self._database.as_posix(), safe="/: ")

    @property
    def shown_uri(self) -> str:
        return without_passwords(self.uri)

    @property
    def artifacts(self) -> str | None:
        """None where a server chooses."""
        return None if self.is_http else (self.folder / "artifacts").as_uri()

    @property
    def _database(self) -> Path:
        return self.folder / "mlflow.db"

    def model_name(self, task: str) -> str:
        return f"{self.experiment}-{task}"

    def champion_is(self, task: str, version: str, run_id: str) -> bool:
        """A quick look that saves the seconds of importing MLflow. False where it cannot tell.

        A registry without any champion has none to take up, so that counts as True.
        """
        name = self.model_name(task)
        try:
            if self.is_http:
                address = f"{self.uri.rstrip('/')}/api/2.0/mlflow/registered-models/alias"
                champion = httpx.get(address, params={"name": name, "alias": CHAMPION}).json()["model_version"]
                return (champion["version"], champion["run_id"]) == (version, run_id)
            if self.server or not self._database.exists():
                return not self.server
            with closing(sqlite3.connect(self._database)) as database:
                rows = database.execute(
                    "SELECT CAST(version AS TEXT), run_id FROM registered_model_aliases "
                    "JOIN model_versions USING (name, version) WHERE name = ? AND alias = ?",
                    [name, CHAMPION],
                )
                return rows.fetchall() in ([], [(version, run_id)])
        except (httpx.HTTPError, sqlite3.Error, ValueError, LookupError, TypeError):
            return False

    def _follow_move(self) -> None:
        """With SQLite, MLflow stores absolute paths. This points them at the folder's present place."""
        if not self._database.exists():
            return
        with closing(sqlite3.connect(self._database)) as database, database:
            query = "SELECT artifact_location FROM experiments WHERE name = ? AND artifact_location != ?"
            moved_from = database.execute(query, [self.experiment, self.artifacts]).fetchone()
            for table, column in _PATH_COLUMNS if moved_from else ():
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": moved_from[0], "new": self.artifacts},
                )
