"""What a store of format 1 knows about its readings. Its rows are never rewritten.

They have no source, so each commit stands in as one. Its table of files says which files a commit came from.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import get_args

import pandas as pd

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.store.digests import settings_digest
from traffic_tfm.store.tables import Table
from traffic_tfm.store.units import WITH_UNITS
from traffic_tfm.task import HOUR_S, MINUTE_S

NO_COMMIT = -1  # the `sequence` of a file that changed no stored row
STEPS_S = [step_s for step_s in range(MINUTE_S, HOUR_S + 1, MINUTE_S) if HOUR_S % step_s == 0]
SINCE_ADDED = dict.fromkeys(("separator", "time_format"))


class Format1:
    def __init__(self, files: Table, config: Config) -> None:
        self._files = files
        self._config = config

    @cached_property
    def withdrawn(self) -> list[int]:
        """The commits that a change of settings replaced."""
        return self._records[self._records["kind"] == "withdrawn"]["sequence"].astype(int).tolist()

    @cached_property
    def reads(self) -> pd.DataFrame:
        """A row for each time that a file of readings was read, oldest first."""
        rows = self._records
        return rows[(rows["kind"] == "observations") & ~rows["sequence"].isin(self.withdrawn)]

    def settings(self) -> dict[str, object]:
        """The step and units of its rows. Only a digest of them was kept, so they are found by trial."""
        newest = set(self.reads["settings"][-1:])
        config = next(
            (config for config in self._likely_configs() if newest & _digests(config, config.observations)),
            self._config,
        )
        return {"step_s": config.step} | {measure: config.unit(measure) for measure in WITH_UNITS}

    def meanings(self) -> dict[str, ObservationSource]:
        """Each block by the digests that it would have with any step, units or encoding."""
        return {
            digest: block
            for config in self._likely_configs()
            for block, variant in zip(self._config.observations, config.observations, strict=True)
            for digest in _digests(config, [variant])
        }

    @cached_property
    def _records(self) -> pd.DataFrame:
        return self._files.read("kind IN ('observations', 'withdrawn')").sort_values(["recorded", "path"])

    def _likely_configs(self) -> Iterator[Config]:
        """Yields today's settings, and then those that differ from them only in the step and the units."""
        config = self._config
        yield config
        fields = type(config.observations[0].units).model_fields
        choices = [(*get_args(get_args(fields[measure].annotation)[0]), None) for measure in WITH_UNITS]
        for step_s, *units in product(STEPS_S, *choices):
            changed = dict(zip(WITH_UNITS, units, strict=True))
            blocks = [
                block.model_copy(update={"units": block.units.model_copy(update=changed)})
                for block in config.observations
            ]
            for observations in (config.observations, blocks):
                yield config.model_copy(update={"step": step_s, "observations": observations})


def _digests(config: Config, blocks: list[ObservationSource]) -> set[str]:
    """The digest of each block, with and without the `encoding` that an upgrade may have added."""
    return {
        settings_digest(config, block.model_copy(update=SINCE_ADDED | {"encoding": encoding}))
        for block in blocks
        for encoding in (block.encoding, None)
    }
