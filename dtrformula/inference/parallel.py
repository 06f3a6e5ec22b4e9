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


def _default_workers(threads_pay: bool) -> int | None:
    """What an enclosing `joblib.parallel_config` says; or else two threads, where they pay.

    More would wait for Python's lock. Inside another worker, the cores are already in use.
    """
    from joblib.parallel import cpu_count, get_active_backend

    backend, configured = get_active_backend()
    if configured or not threads_pay or backend.nesting_level or backend.default_n_jobs != 1:
        return None if configured is None else int(configured)
    return min(2, int(cpu_count()))


@contextmanager
def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_jobs: int | None,
    title: str,
    prefer: str = "threads",
    threads_pay: bool = False,
) -> Iterator[Iterator[Result]]:
    """The results in order. Leaving the block, as Ctrl-C does, cancels the tasks that remain."""
    from joblib import Parallel, delayed
    from tqdm import tqdm

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise DTRError(
            f"n_jobs must be a number of workers, or -1 for all cores; found {n_jobs!r}."
        )
    with _thread_pools().limit(limits=1, user_api="blas"), warnings.catch_warnings():
        # joblib warns of tasks cancelled by an early exit, which is intended here.
        warnings.filterwarnings("ignore", r"\d+ tasks", UserWarning)
        workers = n_jobs or _default_workers(threads_pay)
        pool = Parallel(workers, prefer=prefer, return_as="generator")
        with (
            closing(pool(delayed(_on_one_thread)(function, task) for task in tasks)) as results,
            tqdm(results, title, len(tasks), leave=False, delay=_QUIET_SECONDS) as progress,
        ):
            yield iter(progress)
