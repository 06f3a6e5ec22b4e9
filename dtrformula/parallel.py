"""Running independent tasks, with the same results on any number of workers."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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


def _spare_threads() -> int:
    """Two, since more would wait for Python's lock; one if joblib has been given the cores."""
    from joblib.parallel import cpu_count, get_active_backend

    backend, configured = get_active_backend()
    if configured or backend.nesting_level or backend.default_n_jobs != 1:
        return 1
    return min(2, int(cpu_count()))


def _default_workers(threads_pay: bool) -> int | None:
    from joblib.parallel import get_active_backend

    if threads_pay and (spare := _spare_threads()) > 1:
        return spare
    configured: int | None = get_active_backend()[1]
    return configured


def in_threads(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """For brief tasks that release Python's lock: joblib's pool takes 10 ms to answer."""
    if len(tasks) < 2 or (threads := _spare_threads()) < 2:
        return list(map(function, tasks))
    with _thread_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, tasks))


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
