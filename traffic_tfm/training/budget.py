"""How far training has come, by steps or by the clock."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

WARM_UP_SHARE = 0.03


@dataclass
class Budget:
    """With `by_clock` off, the schedule depends on steps alone, so a run can be reproduced."""

    steps: int = 1  # by the clock, the data module sets it from the size of the data
    seconds: float = math.inf
    by_clock: bool = True
    done: int = 0
    elapsed_s: float = 0.0
    _last_step_at: float | None = field(default=None, init=False)

    def count_step(self, agree: Callable[[float], float] = float) -> None:
        """`agree` gives every device the same time, so that all take the same steps at the same rate."""
        now = time.monotonic()
        self.elapsed_s = agree(self.elapsed_s + now - (self._last_step_at or now))
        self.done += 1
        self._last_step_at = now

    @property
    def progress(self) -> float:
        by_time = self.elapsed_s / self.seconds
        if by_time >= 1:
            return 1.0
        by_steps = self.done / self.steps
        return min(1.0, max(by_steps, by_time) if self.by_clock else by_steps)

    @property
    def learning_rate_factor(self) -> float:
        """A short warm-up, then a linear decay that ends with the budget."""
        progress = self.progress
        return min(progress / WARM_UP_SHARE + 0.02, 1.01 - progress)
