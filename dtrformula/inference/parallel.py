"""Running independent tasks, with the same results on any number of workers."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from dtrformula.errors import DTRError

Task = TypeVar("Task")
Result = TypeVar("Result")
_QUIET_SECONDS = 2


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _on_one_thread(function: Callable[[Task], Result], task: Task) -> Result:
    # One BLAS thread for each worker: no oversubscription, and one order of summation.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return function(task)


@contextmanager
def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_jobs: int | None,
    title: str,
    prefer: str = "threads",
) -> Iterator[Iterator[Result]]:
    """The results in order. Leaving the block, as Ctrl-C does, cancels the tasks that remain.

    With `n_jobs=None`, an enclosing `joblib.parallel_config` decides; by default that is serial.
    """
    from joblib import Parallel, delayed
    from tqdm import tqdm

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise DTRError(
            f"n_jobs must be a number of workers, or -1 for all cores; found {n_jobs!r}."
        )
    with _thread_pools().limit(limits=1, user_api="blas"), warnings.catch_warnings():
        # joblib warns of tasks cancelled by an early exit, which is intended here.
        warnings.filterwarnings("ignore", r"\d+ tasks", UserWarning)
        pool = Parallel(n_jobs, prefer=prefer, return_as="generator")
        with (
            closing(pool(delayed(_on_one_thread)(function, task) for task in tasks)) as results,
            tqdm(results, title, len(tasks), leave=False, delay=_QUIET_SECONDS) as progress,
        ):
            yield iter(progress)
