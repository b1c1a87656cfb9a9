"""Digests of the settings that readings depend on. Stores keep them, so what they cover must not change."""

import hashlib

from traffic_tfm.config import Config, ObservationSource
from traffic_tfm.task import MEASURES

WHERE_FILES_LIE = {"paths", "exclude", "url", "token_variable"}
MEANING = {
    *("layout", "segment_id", "site", "lane", "total_lane", "interval", "cumulative"),
    *("time", "stamps", "date_order", "timezone_per_segment", "measure", *MEASURES),
}


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def settings_digest(config: Config, source: ObservationSource) -> str:
    """Covers all that decides what a file's rows become. When it changes, every file is read again."""
    settings = source.model_dump_json(exclude=WHERE_FILES_LIE, exclude_defaults=True)
    stored_units = [config.unit(measure) for measure in MEASURES if getattr(source.units, measure)]
    return digest_of(settings, config.timezone, config.step, stored_units)


def meaning_digest(source: ObservationSource) -> str:
    """Covers the settings whose change cannot be applied to stored rows without their file."""
    meaning = source.model_dump(include=MEANING, exclude_defaults=True)
    said_plainly = {name: value for name, value in meaning.items() if value not in (False, "start")}
    return digest_of(sorted(said_plainly.items()), source.units.volume == "vehicles/h")
