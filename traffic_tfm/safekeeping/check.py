"""Finds a project's damaged and missing files, and repairs it on request."""

from dataclasses import dataclass, field

from traffic_tfm.display import SHOWN_ROWS, Parts, Result
from traffic_tfm.safekeeping.damage import Damage
from traffic_tfm.safekeeping.findings import compare_tables, look_at_tables
from traffic_tfm.safekeeping.models import model_damage
from traffic_tfm.workspace import Workspace


@dataclass(frozen=True, repr=False)
class Checkup(Result):
    damage: list[Damage]  # as it was found, before any repair
    remaining: list[Damage]  # what is still wrong
    zone: str
    repairs: list[str] = field(default_factory=list)  # what a repair did, and what it could not recover

    @property
    def is_sound(self) -> bool:
        return not self.remaining

    def parts(self) -> Parts:
        if not self.damage:
            return ["Nothing is damaged or missing."]
        lines = ["Damaged or missing:", *self._listed(self.damage), *self.repairs]
        if self.repairs and self.remaining:
            lines += ["Still wrong:", *self._listed(self.remaining)]
        elif self.repairs:
            lines.append("The project can run again.")
        return lines

    def _listed(self, damage: list[Damage]) -> list[str]:
        lines = [f"  {found.describe(self.zone)}" for found in damage[:SHOWN_ROWS]]
        if len(damage) > SHOWN_ROWS:
            lines.append(f"  And {len(damage) - SHOWN_ROWS:,} more.")
        return lines


def check(workspace: Workspace, repair: bool = False) -> Checkup:
    """Reads every stored row and model. Writers wait only for a moment, unless there is something to repair."""
    damage = _damage(workspace)
    if not (damage and repair):
        return Checkup(damage, damage, workspace.config.timezone)
    from traffic_tfm.safekeeping.repair import repair_project  # it imports all that reads files

    repairs = repair_project(workspace)
    return Checkup(damage, _damage(workspace), workspace.config.timezone, repairs)


def _damage(workspace: Workspace) -> list[Damage]:
    tables = look_at_tables(workspace.store)
    with workspace.store.lock():
        damage = compare_tables(workspace, tables).damage
    return [*damage, *model_damage(workspace)]
