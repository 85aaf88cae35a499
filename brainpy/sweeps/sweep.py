"""Running a sweep. The command line and `brainpy.sweep` both come here."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from brainpy import extras, log
from brainpy.files import tracking
from brainpy.sweeps.runs import PICTURE_FILE, TABLE_FILE, SweepFolder
from brainpy.sweeps.space import Space

if TYPE_CHECKING:
    from brainpy.sweeps.results import SweepResults


@tracking(None)  # The sweep rewrites the files that it reads. Each run guards the user's.
def run_sweep(arguments: Sequence[str]) -> SweepResults:
    """Check the sweep, do the runs that have no result yet, and write the table and the picture."""
    space = Space(arguments)
    if space.search != "grid":
        extras.require("optuna", extra="tune", span=space.options.span("sweep_search"))
    folder = SweepFolder(space)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The check must leave the GPUs to the runs.

    # What has been refused so far did not wait for JAX.
    from brainpy.sweeps.check import check
    from brainpy.sweeps.processes import run_all
    from brainpy.sweeps.results import SweepResults
    from brainpy.sweeps.search import Grid, Search

    findings = check(space)
    objective = findings.objective
    if objective and objective.data != "validation" and not space.options.sweep_metric:
        log.info(f"Nothing is validated, so {objective.column} ranks the runs. Add a cvReader or a validationShare.")

    def write_table() -> SweepResults:
        results = SweepResults.of(folder.runs, space, objective)
        results.write_csv(folder.path / TABLE_FILE)
        return results

    with folder.locked():
        folder.keep_runs_of(findings.configs)
        source = Grid(space, folder) if space.search == "grid" else Search(space, folder, objective)
        try:
            run_all(space, findings, source, write_table)
        finally:
            results = write_table()
        written = [TABLE_FILE] + [PICTURE_FILE] * results.draw(folder.path / PICTURE_FILE, findings.training)
    log.info(f"Wrote {' and '.join(str(folder.shown / name) for name in written)}")
    # A search is expected to try some settings that diverge.
    failed = sum(run.status == "failed" for run in source.runs)
    if failed and (space.search == "grid" or not any(run.status == "finished" for run in source.runs)):
        results.failures = f"{failed} of {len(source.runs)} runs failed"
    return results
