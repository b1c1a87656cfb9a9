"""traffic-tfm with its default settings, trained and backtested through `Project`."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.data_sets import DataSet, Rows
from traffic_tfm.forecasting.predict import Request, predict
from traffic_tfm.instants import as_times
from traffic_tfm.panel.windows import Windows
from traffic_tfm.task import QUANTILE_NAMES
from traffic_tfm.tracking.copies import copy_name


class Product:
    def train(self, data: DataSet, seconds: int) -> float:
        project, began = data.project(), time.perf_counter()
        [trained] = project.train(max_time=f"{seconds}s", **data.split)
        self.version, self.copy = trained.version, copy_name(trained.version, trained.run_id)
        return time.perf_counter() - began

    def forecast(self, data: DataSet, rows: Rows) -> Tensor:
        panel = data.panel
        ids = np.array(panel.segment_ids)[rows.segments.numpy()]
        wanted = pd.DataFrame({"origin": as_times(panel.time_s(rows.origins).numpy()), "segment_id": ids})
        with TemporaryDirectory() as scratch:
            origins, out = Path(scratch, "origins.parquet"), Path(scratch, "rows.parquet")
            wanted.to_parquet(origins)
            data.project().backtest(model=self.version, origins=origins, out=out)
            found = wanted.merge(pd.read_parquet(out, columns=[*wanted, *QUANTILE_NAMES]), how="left")
        return torch.tensor(found[list(QUANTILE_NAMES)].to_numpy(np.float32)).view(len(wanted), panel.task.horizon, -1)

    def backtest_whole_span(self, data: DataSet) -> None:
        began = time.perf_counter()
        [result] = data.project().backtest(model=self.version)
        report = result.as_dict() | {"seconds": time.perf_counter() - began}
        (data.results / "whole span.json").write_text(json.dumps(report))

    def forecast_loaded(self, data: DataSet, rows: Rows) -> Tensor:
        """The path behind every interface, with calibration and health flags, from a loaded panel as the peers get."""
        model = data.project().workspace.serving(data.panel.task).copies.load(self.copy)
        request = Request.everything(data.panel, rows.origins.unique())
        return torch.cat([batch.quantiles for batch in predict(model, Windows(data.panel, model.level), request)])
