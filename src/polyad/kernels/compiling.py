"""How kernels are compiled and cached."""

import contextlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts (_nrt) and raise no exceptions.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_CHECKSUM = zlib.crc32(b"".join(source.read_bytes() for source in _SOURCES))


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, aware of every kernel file and quicker to load from."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba watches only the file that defines a kernel, not those of its helpers.
        return super()._index_key(signature, codegen), _CHECKSUM, numba.config.BOUNDSCHECK

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba first imports its whole compiler and SciPy, which machine code does not need.
        try:
            return self._load_overload(signature, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):  # A crash can cut a file short.
            with contextlib.suppress(OSError):
                self.flush()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the cache, not the fit.
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: without the GIL, and cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in every process.
        dispatcher._cache = _KernelCache(function)
    # Typing an argument walks a registry, to which another thread's first compilation adds.
    for method in "typeof_pyval", "_compile_for_args":
        setattr(dispatcher, method, global_compiler_lock(getattr(dispatcher, method)))
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, into each of its callers."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def by_first_argument(choices: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """A function for kernels that is one of `choices`, by the named tuple it is given first."""

    def chosen(first: Any, *rest: Any) -> Any:
        return choices[type(first)](first, *rest)

    @overload(chosen, jit_options={"forceinline": True, **_OPTIONS})  # type: ignore[untyped-decorator]
    def compile_choice(first: Any, *rest: Any) -> Any:
        choice = choices[first.instance_class]

        def forward(first: Any, *rest: Any) -> Any:
            return choice(first, *rest)

        return forward

    return chosen
