"""One job's share of a batch: its snapshots come in, and their exact errors go out."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ac_gq_jax.core.engine import Snapshot
from ac_gq_jax.sweep.jobs import Job
from ac_gq_jax.sweep.late_residuals import added
from ac_gq_jax.sweep.measure import measure, measure_groups
from ac_gq_jax.sweep.rounding import nudged, set_apart

MEASURED_TOGETHER = 16  # calls, so that the referee's batches are full

Arrays = dict[str, NDArray]


class Recorder:
    """Measures the `rows` of a batch, which are a job's runs from `first` on, at that job's own stops."""

    def __init__(self, job: Job, first: int, rows: slice, saved: Arrays) -> None:
        self.job, self.rows, self.lanes = job, rows, job.batch(first, rows.stop - rows.start)[0]
        self.referee = job.referee_on_host
        self.residuals, measured = _split(saved)  # those are sums so far, by run
        self.measured: list[Any] = [measured] if measured else []
        self.waiting: list[Any] = []  # views

    def add(self, ticks: NDArray, snapshots: Snapshot) -> None:
        """Take a batch's snapshots, which are by run and by tick."""
        if not len(own := np.flatnonzero(np.isin(ticks, self.job.stops))):
            return
        snapshots = jax.tree.map(lambda leaf: leaf[self.rows, own], snapshots)
        self.waiting.append(snapshots.view)
        if ticks[own[-1]] == self.job.stops[-1]:
            self._finish(jax.tree.map(lambda leaf: leaf[:, -1:], snapshots))
        elif len(self.waiting) >= MEASURED_TOGETHER:
            self._curves()

    def arrays(self) -> Arrays:
        """Return all that has been measured: by run and stop, or by run for the residuals and the outcome."""
        return self._curves() | self.residuals

    def _curves(self) -> Arrays:
        if self.waiting:
            views = _join(self.waiting)
            residuals, curves = _split(measure_groups(self.referee, self.lanes, views, self.job.engine.group()))
            self._add_residuals(residuals)
            self.measured.append(curves)
        self.measured, self.waiting = [_join(self.measured)] if self.measured else [], []
        return self.measured[0] if self.measured else {}

    def _add_residuals(self, residuals: Arrays) -> None:
        """Only their means are kept, since their curves would be several times the size of the errors'."""
        done = sum(next(iter(piece.values())).shape[1] for piece in self.measured)
        for name, records in residuals.items():
            total = self.residuals.get(name, np.zeros_like(records[:, 0]))
            self.residuals[name] = added(total, records, self.job.late[done : done + records.shape[1]])

    def _finish(self, last: Snapshot) -> None:
        self.waiting.append(nudged(last.view, self.lanes["alpha"].dtype))
        counts = {"count.projected": last.projected} | ({} if last.faulty is None else {"count.faulty": last.faulty})
        curves, outcome = set_apart(self._curves()), measure(self.referee, self.lanes, last.view, final=True) | counts
        self.measured = [curves | {name: values[:, 0] for name, values in outcome.items()}]


def _split(arrays: Arrays) -> tuple[Arrays, Arrays]:
    """Return the residuals, and the rest."""
    residuals = {name: one for name, one in arrays.items() if name.startswith("residual.")}
    return residuals, {name: one for name, one in arrays.items() if name not in residuals}


def _join(pieces: list[Any]) -> Any:
    """Join pytrees that are stacked by run and by record, along the records."""
    return jax.tree.map(lambda *parts: np.concatenate(parts, 1), *pieces) if len(pieces) > 1 else pieces[0]
