"""Where the readings came from, and which are taken out."""

from datetime import datetime
from typing import Annotated, Any

import pandas as pd
from fastapi import APIRouter, Depends, Query
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from traffic_tfm import Exclusion

from ..schemas import MAX_IDS, Strict
from ..state import SharedState, limited

router = APIRouter(prefix="/v1")
WRITING = [Depends(HTTPBearer(auto_error=False)), limited("write")]


class Source(BaseModel):
    source: str = Field(description="The name by which it can be excluded.")
    kind: str = Field(description="file, request or frame")
    state: str = Field(description="read, moved away, copy, set aside or excluded")
    rows: int = Field(description="That it held when it was last read.")
    first: datetime | None
    last: datetime | None
    read: datetime
    reason: str | None = Field(description="Why it is set aside or excluded.")


class Sources(BaseModel):
    total: int
    sources: list[Source]


class NewExclusion(Strict):
    """A reading is taken out if it matches all that is given."""

    segment_id: str | Annotated[list[str], Field(max_length=MAX_IDS)] = Field(default=[], description="By default all.")
    start: str | None = Field(default=None, description="ISO 8601; local time without an offset.")
    end: str | None = Field(default=None, description="The first moment that is kept. By default there is no end.")
    source: str | None = Field(default=None, description="As GET /v1/sources names it.")
    reason: str


class ListedExclusion(BaseModel):
    number: int
    segment_id: list[str] = Field(description="Empty where it holds for every segment.")
    start: datetime | None
    end: datetime | None
    source: str | None
    reason: str
    recorded: datetime
    undone: datetime | None


class ChangedExclusion(ListedExclusion):
    readings: int = Field(description="The stored readings that this took out, or put back.")


class Exclusions(BaseModel):
    exclusions: list[ListedExclusion]


@router.get("/sources", dependencies=[limited("large")])
def sources(
    state: SharedState, limit: Annotated[int, Query(ge=1, description="The last so many are listed.")] = 1000
) -> Sources:
    """The files, requests and frames of readings, in the order in which they were last read."""
    rows = state.project.sources()
    return Sources(total=len(rows), sources=[Source(**row) for row in _records(rows.tail(min(limit, len(rows))))])


@router.get("/exclusions", dependencies=[limited("large")])
def exclusions(state: SharedState) -> Exclusions:
    """All that were made, undone ones included."""
    return Exclusions(exclusions=[ListedExclusion(**row) for row in _by_number(state.project.exclusions())])


@router.post("/exclusions", dependencies=WRITING)
def exclude(state: SharedState, wanted: NewExclusion) -> ChangedExclusion:
    """Takes readings out of training, forecasts, scores and exports, also those that come later. Nothing is deleted."""
    limits = wanted.model_dump(exclude={"segment_id"})
    return _changed(state.project.exclude(wanted.segment_id, **limits))


@router.delete("/exclusions/{number}", dependencies=WRITING)
def undo_exclusion(state: SharedState, number: int) -> ChangedExclusion:
    """Puts back what an exclusion took out. It stays listed, as undone."""
    return _changed(state.project.exclude(undo=number))


def _changed(exclusion: Exclusion) -> ChangedExclusion:
    [row] = _by_number(exclusion.rows)
    return ChangedExclusion(**row, readings=exclusion.readings)


def _by_number(rows: pd.DataFrame) -> list[dict[str, Any]]:
    exclusions: dict[int, dict[str, Any]] = {}
    for row in _records(rows):
        ids = exclusions.setdefault(row["number"], row | {"segment_id": []})["segment_id"]
        ids.extend(filter(None, [row["segment_id"]]))
    return list(exclusions.values())


def _records(rows: pd.DataFrame) -> list[Any]:
    return rows.astype(object).where(rows.notna(), None).to_dict("records")
