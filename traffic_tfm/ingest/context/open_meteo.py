"""A client for Open-Meteo's history and forecasts. Its data is CC BY 4.0, and its free tier is non-commercial."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import httpx
import pandas as pd

from traffic_tfm import clock
from traffic_tfm.config import OpenMeteo
from traffic_tfm.errors import UnavailableError
from traffic_tfm.ingest.context.weather import from_open_meteo
from traffic_tfm.ingest.findings import Findings
from traffic_tfm.saving import replacing
from traffic_tfm.task import DAY_S, HOUR_S, MINUTE_S

KEY_VARIABLE = "OPEN_METEO_API_KEY"
VARIABLES = ("temperature_2m", "precipitation", "snowfall")
BATCH = 20
ARCHIVE_DELAY_DAYS = 6
ATTEMPTS = 3
BACKOFF_S = 1.0
TIMEOUT_S = 20.0

Location = tuple[float, float]  # latitude, longitude


class Client:
    """Calls go one at a time. Replies, and the calls spent, are kept in `cache`."""

    def __init__(self, settings: OpenMeteo, cache: Path, findings: Findings) -> None:
        self._settings = settings
        self._cache = cache
        self._findings = findings

    def weather(self, locations: list[Location], since: date, until: date) -> Iterator[pd.DataFrame]:
        """Yields the days from `since` to `until`, request by request. The forecast matters most, and comes first."""
        today = clock.now().date()
        archived = today - timedelta(ARCHIVE_DELAY_DAYS)
        batches = [locations[start : start + BATCH] for start in range(0, len(locations), BATCH)]
        if until > archived:
            ahead = min(max((until - today).days + 1, 2), 16)
            query = {"past_days": ARCHIVE_DELAY_DAYS + 1, "forecast_days": ahead}
            for batch in batches:
                yield self._rows(self._settings.forecast_url, batch, "forecast", query, ahead + ARCHIVE_DELAY_DAYS + 1)
        for year in range(min(until, archived).year, since.year - 1, -1):
            first, last = date(year, 1, 1), min(date(year, 12, 31), archived)
            span = {"start_date": str(first), "end_date": str(last)}
            for batch in batches:
                yield self._rows(self._settings.archive_url, batch, str(year), span, (last - first).days + 1)

    def _rows(self, url: str, batch: list[Location], slot: str, query: dict[str, Any], days: int) -> pd.DataFrame:
        """`slot` is `forecast` or a year, and names the cached reply. `days` decides what the request costs."""
        query = query | {
            "latitude": ",".join(str(latitude) for latitude, _ in batch),
            "longitude": ",".join(str(longitude) for _, longitude in batch),
            "hourly": ",".join(VARIABLES),
            "timezone": "GMT",
        }
        path = self._cache / f"{slot}-{hashlib.sha256(f'{url} {batch}'.encode()).hexdigest()[:16]}.json"
        cached = json.loads(path.read_text()) if path.exists() else {}
        if cached.get("query") != query or (slot == "forecast" and time.time() - cached["fetched"] > HOUR_S):
            # Open-Meteo counts a call for each location, and more beyond 10 variables over 14 days.
            reply = self._get(url, query, calls=len(batch) * max(1, len(VARIABLES) / 10 * days / 14))
            places = reply if isinstance(reply, list) else [reply]
            if len(places) != len(batch) or not all(isinstance(place, dict) and "hourly" in place for place in places):
                raise UnavailableError(f"{url} did not answer with hourly weather for each location.")
            cached = {"query": query, "fetched": int(time.time()), "reply": places}
            with replacing(path) as part:
                part.write_text(json.dumps(cached))
        # Replies come in the order asked, and name their grid cell, which differs between archive and forecast.
        places = [p | {"latitude": y, "longitude": x} for p, (y, x) in zip(cached["reply"], batch, strict=True)]
        rows = from_open_meteo(places, "Open-Meteo", self._findings)
        fetched = pd.Timestamp(cached["fetched"], unit="s", tz="UTC")
        if slot == "forecast":
            return rows.assign(issued=rows["issued"].mask(rows["time"] + pd.Timedelta(hours=1) > fetched, fetched))
        return rows

    def _get(self, url: str, query: dict[str, Any], calls: float) -> Any:
        key = {"apikey": os.environ[KEY_VARIABLE]} if os.environ.get(KEY_VARIABLE) else {}
        problem = ""
        pause_s = 0.0
        for attempt in range(ATTEMPTS):
            time.sleep(pause_s)
            self._spend(calls)
            pause_s = BACKOFF_S * 2**attempt
            try:
                response = httpx.get(url, params=query | key, timeout=TIMEOUT_S)
                if response.is_redirect:
                    raise UnavailableError(f"{url} redirects. With a key, set both URLs to their `customer-` hosts.")
                if response.is_success:
                    return response.json()
            except (httpx.HTTPError, ValueError) as error:
                problem = type(error).__name__  # its text could hold the address, and so the key
                continue
            problem = f"status {response.status_code}, {response.text[:200]}"
            if response.status_code == 429 and "minute" in response.text.lower():
                pause_s = BACKOFF_S * MINUTE_S
            elif not response.is_server_error:
                break
        raise UnavailableError(f"{url} failed: {problem.replace(key['apikey'], '***') if key else problem}.")

    def _spend(self, calls: float) -> None:
        """Waits for room in the minute's quota; stops when the hour's or the day's is used up."""
        per_day = self._settings.calls_per_day
        path = self._cache / "calls.json"
        spent = json.loads(path.read_text()) if path.exists() else []
        spent = [(at, n) for at, n in spent if at > time.time() - DAY_S]

        def spent_within(seconds: int) -> float:
            return float(sum(n for at, n in spent if at > time.time() - seconds))

        if spent_within(DAY_S) + calls > per_day or spent_within(HOUR_S) + calls > per_day / 2:
            raise UnavailableError("The Open-Meteo quota is used up for now; a later ingest fetches the rest.")
        while spent_within(MINUTE_S) > max(self._settings.calls_per_minute - calls, 0):
            time.sleep(1)
        with replacing(path) as part:
            part.write_text(json.dumps([*spent, (time.time(), calls)]))
