"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def _compile(function: Kernel, **options: Any) -> Kernel:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Kernel, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        # numba found no writable folder for its cache: compile in each process instead.
        return cast(Kernel, numba.njit(**options)(function))


def kernel(function: Kernel) -> Kernel:
    return _compile(function)


def inner(function: Kernel) -> Kernel:
    """For a helper that allocates nothing: counting references would cost more than its work."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inline(function: Kernel) -> Kernel:
    """For one in the innermost loop, where passing the arrays would, too."""
    return _compile(
        function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
    )
