"""Takes staged chunks, a slice of time after another, to one row for each file, segment and interval."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.ingest.formats.cells import marked_rows
from traffic_tfm.ingest.readings import vehicles
from traffic_tfm.ingest.readings.duplicates import Duplicates
from traffic_tfm.ingest.readings.lane_sums import LaneSums
from traffic_tfm.ingest.readings.lanes import Lanes
from traffic_tfm.ingest.readings.origins import Origins
from traffic_tfm.ingest.readings.placing import Earlier, Placer
from traffic_tfm.ingest.readings.running_totals import check_not_rising
from traffic_tfm.ingest.readings.scratch import Scratch
from traffic_tfm.ingest.readings.slicing import SLICE_ROWS, in_slices, read_slice, slice_numbers
from traffic_tfm.prefetch import prefetched
from traffic_tfm.progress import tracked
from traffic_tfm.task import VALUES


class Settler:
    def __init__(
        self,
        source: ObservationSource,
        config: Config,
        scratch: Scratch,
        origins: Origins,
        earlier: Earlier,
        lanes: Lanes,
    ) -> None:
        self._source = source
        self._zone = config.timezone
        self._step_s = source.interval or config.step
        self._scratch = scratch
        self._origins = origins
        self._lanes = lanes
        self._lane_sums: LaneSums | None = None
        if source.lane:
            self._lane_sums = LaneSums(origins, lanes.counter(origins.ids), lanes.names.texts, source.absent_is_zero)
        ends = bool(origins.stamps["ends"].mean() > 0.5)
        self.placer = Placer(source, self._step_s, config.timezone, ends, origins, earlier)
        # Each of these holds numbers of tables in the scratch, by slice.
        self._settled: list[int] = []
        self._placed: list[list[int]] = []  # these take the place of the doubtful segments' rows
        self._is_doubtful = np.zeros(0, bool)

    @property
    def shared_files(self) -> set[int]:
        return self._lane_sums.shared_files if self._lane_sums else set()

    def settle(self, chunks: list[int], is_confirmed: bool) -> None:
        starts = []
        slices = in_slices(self._scratch, chunks, slice_numbers(self._origins.stamps, self._zone))
        unsettled = (read_slice(self._scratch, parts) for parts in tracked(slices, "Checking"))
        for rows in prefetched(self._one_row_each(rows, is_confirmed) for rows in unsettled):
            if len(rows):
                self._check_volumes(rows)
                self.placer.screen(rows)
                self._settled.append(self._scratch.put(rows))
                starts.append(rows["start"].min())
        for chunk in chunks:
            self._scratch.remove(chunk)
        self._place_doubtful(np.array(starts[1:]))

    def slices(self) -> Iterator[pd.DataFrame]:
        for number, placed in tracked(list(zip(self._settled, self._placed, strict=True)), "Storing"):
            rows = self._scratch.frame(number, without=["row", "stamp"])
            if self._is_doubtful.any():
                parts = [self._scratch.frame(part, without=["row", "stamp"]) for part in placed]
                plain = rows[~self._is_doubtful[rows["segment"]]]
                rows = pd.concat([plain, *parts] if len(plain) or not parts else parts, ignore_index=True)
            yield rows

    def _one_row_each(self, rows: pd.DataFrame, is_confirmed: bool) -> pd.DataFrame:
        """Takes rows in file order, and returns one for each file, segment and stamp."""
        origins = self._origins
        measures = [name for name in VALUES if name in rows]
        rows["start"] = origins.field(rows, "first").astype(np.int64)
        rows["late_s"] = origins.field(rows, "late")
        rows["interval_s"] = origins.field(rows, "interval_s")
        rows["file"] = origins.field(rows, "file")
        if self._source.layout == "row-per-vehicle":
            return vehicles.counted(rows, measures, self._step_s, origins)
        duplicates = Duplicates(origins, ["segment", *(["lane"] if self._lane_sums else [])], measures, is_confirmed)
        if self._lane_sums:
            rows = self._lane_sums.with_shared_stamps(self._lanes.without_parts_of_totals(rows))
        rows = duplicates.with_repeated_hour(rows)
        if self._lane_sums or duplicates.repeats(rows).any():
            rows = duplicates.without_conflicts(rows)
        return self._lane_sums.summed(rows, measures) if self._lane_sums else rows

    def _check_volumes(self, rows: pd.DataFrame) -> None:
        """Looks at each segment in the first slice that has it."""
        if "volume" in rows and self._source.cumulative is None and self._source.layout != "row-per-vehicle":
            is_new = marked_rows(self.placer.row_counts == 0, rows["segment"].to_numpy())
            if is_new.any():
                check_not_rising(rows if is_new.all() else rows[is_new], self._step_s, self._origins)

    def _place_doubtful(self, slice_starts: np.ndarray) -> None:
        """Places the doubtful segments in groups that fit in memory, and files their rows under their slices."""
        self._is_doubtful = self.placer.doubtful()
        self._placed = [[] for _ in self._settled]
        rows_so_far = (self.placer.row_counts * self._is_doubtful).cumsum()
        group_of_segment = np.where(self._is_doubtful, rows_so_far // SLICE_ROWS, -1)
        for group in np.unique(group_of_segment[self._is_doubtful]):
            is_member = group_of_segment == group
            tables = map(self._scratch.table, self._settled)
            parts = [table.filter(is_member[table["segment"].to_numpy()]).to_pandas() for table in tables]
            rows = self.placer.place(pd.concat(parts, ignore_index=True))
            numbers = slice_starts.searchsorted(rows["start"].to_numpy(), "right")
            for number in np.unique(numbers):
                self._placed[number].append(self._scratch.put(rows[numbers == number]))
