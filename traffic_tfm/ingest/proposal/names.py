"""What column names tend to mean. The patterns match whole words of a name in its `plain` form."""

import re
from collections.abc import Iterable

from traffic_tfm.ingest.formats.tables import name_key, plain

WORDS = {
    "volume": (
        "volumes?|vol|flow|counts?|vehicles|veh|q|debit|intensity|intensidad|intensite|intensiteit|anzahl|fahrzeuge|"
        "kfz|aforo|verkehrsstarke|antal|aantal|flusso|veicoli|\\w*(交通量|流量)"
    ),
    "speed": (
        "speeds?|v|vmed|geschwindigkeit|vitesse|velocidad|velocita|snelheid|hastighed|hastighet|nopeus|kmh|kph|mph|"
        "\\w*速度"
    ),
    "occupancy": "occupancy|occ|occupation|ocupacion|belegung",
    "travel_time": "travel_?time|journey_time|reisezeit|reistijd|temps_de_parcours",
    "not_a_reading": (
        "limit|[pv]?85(th)?|percentile|max|maximum|(lane|detector)_count|reference|wind|historic|"
        "historical|free|freeflow|id|date|type|status|quality|samples|points|"
        "observed|confidence|flag|(veh|vehicle)_(class|no|nr)$"
    ),
    "total": "total|all|gesamt|sum|summe|kfz",
    "time": "time|date|datetime|timestamp|tstamp|stamp|ts|epoch|day|tag|datum|zeit|zeitstempel|fecha|horodate|data",
    "start": "start|begin|beginning|from|debut|von|beginn",
    "end": "end|ending|until|to|fin|bis|ende|enddatum",
    "made": "print(ed)?|export(ed)?|created|generated|download(ed)?|druck\\w*|erstell\\w*",
    "utc": "utc|gmt",
    "year": "year|yr|jahr|annee|ano",
    "month": "month|m|monat|mois|mes",
    "day": "day|d|tag|jour|dia",
    "hour": "hour|hr|hh|h|stunde|heure|hora|uur|ora|time|uhrzeit|zeit|interval|period",
    "minute": "minute|min|mm",
    "id": (
        "id|[a-z]{2,4}id(?<!valid)|nr|zst|identifiant|identificador|tmc|code|ref|kennung|kurzname|nummer|no|number|"
        "\\w*(番号|编号)"
    ),
    "serial": "no|nr|number|nummer|row|record|index|serial|seq|unnamed|column_1|^veh(icle)?$",
    "site": (
        "segment|site|station|sensor|detector|link|arc|mq|counter|location|zahlstelle|zaehlstelle|messstelle|"
        "scats|cosit|name|road|street|intersection|junction|kreuzung"
    ),
    "node": "node|noeud|nd|knoten|row|record|type|class",
    "direction": "direction|dir|richtung|sens|sentido|richting|heading|bound",
    "detector": "detector|detektor|det|loop",
    "channel": "channel|approach|arm|leg|movement|kanal",
    "class": (
        "((veh|vehicle|fhwa|length|axle)_?)?(class|classification|category)(_id|_name)?|(veh|vehicle)_?type|"
        "(fahrzeug)?klasse|fahrzeug(art|typ)|mode|modality"
    ),
    "vehicle": (
        "cars?|trucks?|bus|buses|vans?|lorry|lorries|[hl]gvs?|ogv|heavy|light|motor(cycle|bike)s?|bikes?|bicycles?|"
        "pkw|lkw|krad|vl|pl"
    ),
    "car": "cars?|pkw",
    "flag": "status|flag|quality|valid",
    "of_a_vehicle": "axles?|achsen|headway|gap|(veh|vehicle)_(no|nr|number|id|length|class|type)|class",
    "heading": "(north|south|east|west)(bound)?|[nsew]b|(in|out)(bound)?|r[12]",
    "impact": "impact|closure|closure_type|vehicle_impact|sperrung",
    "station": "stations?(_(id|name))?",
    "lane": "lanes?|spur|fahrstreifen|voie|carril|rijstrook",
    "latitude": "latitude|lat|breite|breitengrad|latitud|y",
    "longitude": "longitude|lon|lng|long|lange|laenge|langengrad|longitud|x|easting",
    "geometry": "geometry|geom|wkt|shape|geojson|geo_point|coordinates",
    "from_node": "from_node|source|u|(iu_)?nd_amont|noeud_amont|start_node|a_node",
    "to_node": "to_node|target|v|(iu_)?nd_aval|noeud_aval|end_node|b_node",
    "name": "name|libelle|strasse|street|road|nom|nombre",
    "road_class": "road_class|highway|frc|f_system|functional_class",
    "lanes": "lanes|thrulanes|num_lanes",
    "speed_limit": "speed_limit|maxspeed",
    "temperature": "temp|temperature|temperatur",
    "precipitation": "rain|rainfall|precipitation|precip|prcp|niederschlag|pluie",
    "snowfall": "snow|snowfall",
    "weather": "clouds?|weather|humidity|wind|pressure",
    "holiday": "holidays?|feiertag|ferie|festivo",
    "school": "school|vacances|ferien|schulferien",
    "quality": "quality|qualitaet|qualitat|observed|confidence|valid|flag",
    "issued": "issued|issue_time|reference_time",
}
WEATHER = ("temperature", "precipitation", "snowfall", "weather")
CLOSED = {"closed", "barre", "ferme", "gesperrt", "cerrado", "afgesloten", "chiuso"}
# Found anywhere in a plain name.
UNITS = {
    "volume": {r"veh(icles)?_(per_)?h(our|r)?(_|$)|vph|kfz_h$|horaire": "vehicles/h"},
    "speed": {r"km_?h|kph": "km/h", "mph": "mph", "_m_s$": "m/s"},
    "occupancy": {"percent|pct": "%"},
    "travel_time": {"_s(ec|econds)?$": "s", "_min(utes)?$": "min"},
}


def means(name: str, *meanings: str) -> bool:
    """Says whether a word of the name has any of the meanings, which are keys of WORDS."""
    return any(re.search(rf"(^|_)({WORDS[meaning]})\d*(_|$)", plain(name)) for meaning in meanings)


def named(columns: Iterable[str], meaning: str, exactly: bool = False) -> list[str]:
    """Returns the columns that have a word with that meaning. With `exactly`, the word must be the whole name."""
    return [c for c in columns if (re.fullmatch(WORDS[meaning], plain(c)) if exactly else means(c, meaning))]


def measure_of(name: str) -> str | None:
    if means(name, "not_a_reading", *WEATHER):
        return None
    for measure in ("travel_time", "occupancy", "speed", "volume"):
        if means(name, measure):
            return None if measure == "speed" and is_bin(name) else measure
    is_total = re.fullmatch(WORDS["total"], plain(name)) or (means(name, "total") and means(name, "vehicle"))
    return "volume" if is_total else None


def is_bin(name: str) -> bool:
    """Says whether a column holds the count or share of a range, as `0-10 km/h`, `> 70` and `Speed 30+ (%)` do."""
    return bool(re.search(r"\d\s*(-|to)\s*\d|[<>]=?\s*\d|\d\+|%", name))


def id_rank(name: str) -> int:
    """Scores how much a name sounds like a segment's id, with 0 for not at all."""
    if means(name, "node", "lane", "direction", *WEATHER) or measure_of(name):
        return 0
    return 2 * means(name, "id") + means(name, "site") + 4 * (name_key(name) == "segmentid")


def unit_in(name: str, measure: str) -> str | None:
    return next((unit for pattern, unit in UNITS[measure].items() if re.search(pattern, plain(name))), None)
