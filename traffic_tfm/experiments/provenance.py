"""What a run records about itself, so that an analyst can tell runs apart and repeat one."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from traffic_tfm import outputs
from traffic_tfm.config import CONFIG_NAME
from traffic_tfm.errors import InputError
from traffic_tfm.forecasting.baselines import BASELINES
from traffic_tfm.ingest.files_read import FilesRead
from traffic_tfm.ingest.record.catalog import Catalog
from traffic_tfm.store.digests import digest_of
from traffic_tfm.task import Task
from traffic_tfm.tracking.tracker import TrackedRun
from traffic_tfm.workspace import Workspace

# Each kind of string in TOML, and a comment.
TOML_TEXT = "|".join(
    [r'"""(?:\\[\s\S]|[^\\])*?"{3,5}', r"'{3}[\s\S]*?'{3,5}", r'"(?:\\.|[^"\\])*"', r"'[^']*'", r"#.*"]
)
RESERVED_NAMES = ("latest", "champion", *BASELINES)
OWN_TAGS = (
    *("task", "model_version", "training_run", "monitors", "scored_on", "promoted", "promotion"),
    *("init_from", "trained_elsewhere", "same_readings", "sources_digest", "traffic_tfm_version"),
)


@dataclass(frozen=True)
class Label:
    """The analyst's own name and tags for a run. The name then also stands for its model."""

    name: str | None = None
    tags: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        name = self.name
        if not (
            isinstance(name, str | None)
            and isinstance(self.tags, Mapping)
            and all(isinstance(key, str) for key in self.tags)
        ):
            raise InputError("A run's name is text, and its tags are a dict such as {'study': 'widths'}.")
        if name is not None and (name.isdigit() or name in RESERVED_NAMES or not 0 < len(name.strip()) <= 200):
            raise InputError(
                f"A run cannot be named {name[:60]!r}. Use up to 200 characters that are not a number, "
                f"nor one of {', '.join(RESERVED_NAMES)}."
            )
        for key, value in self.tags.items():
            if key in OWN_TAGS or key.startswith("mlflow."):
                raise InputError(f"The tag {key!r} is set by the run itself. Choose another name for yours.")
            if not re.fullmatch(r"\w[\w .-]{0,99}", key) or len(str(value)) > 5000:
                raise InputError(
                    f"The tag {key[:60]!r} needs a name of up to 100 letters, digits, spaces and _.- signs, "
                    "and a value of up to 5,000 characters."
                )


@contextmanager
def recorded_run(workspace: Workspace, kind: str, task: Task, label: Label, **tags: str) -> Iterator[TrackedRun]:
    """An MLflow run that holds traffic.toml, and the digest of each file that the store was read from."""
    readings = workspace.store.readings
    read = Catalog(readings.sources, workspace.config).by_source.values()
    of_readings = pd.DataFrame([(entry.name, entry.digest) for entry in read], columns=["path", "digest"])
    if of_readings.empty:
        of_readings = readings.stored.format_1.reads.drop_duplicates("path", keep="last")[["path", "digest"]]
    of_context = FilesRead(readings.files, workspace.folder).digests()
    sources = pd.concat([of_readings.assign(kind="observations"), of_context])[["kind", "path", "digest"]]
    tags |= {"task": task.name, "sources_digest": digest_of(sorted(sources["digest"]))}
    tags |= {key: str(value) for key, value in label.tags.items()}
    with workspace.tracker.run(label.name or f"{kind} {task.name}", tags) as run:
        run.client.log_text(run.id, _without_secrets(workspace.settings_text), CONFIG_NAME)
        run.client.log_text(run.id, outputs.to_csv(sources).decode(), "sources.csv")
        yield run


def _without_secrets(settings: str) -> str:
    """Of each address, only the host stays. Keys and passwords can be anywhere else in it."""

    def cut(found: re.Match[str]) -> str:
        is_comment = found[0].startswith("#")
        text = found[0] if is_comment else tomllib.loads(f"text = {found[0]}")["text"]
        before, is_address, address = text.partition("://")
        if not is_address:
            return found[0]
        host = re.split(r"[^\w.:\[\]-]", address.rpartition("@")[2])[0]
        # After an @ in the path or the query, what follows may be part of a key.
        is_host = not re.search(r"[/?#].*@", address, re.DOTALL)
        shortened = f"{before}://{host if is_host else ''}/..."
        return shortened if is_comment else json.dumps(shortened, ensure_ascii=False)

    return re.sub(TOML_TEXT, cut, settings)
