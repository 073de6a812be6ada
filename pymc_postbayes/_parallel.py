"""Seeds, batches, executors, progress and interrupts."""

import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing, contextmanager
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import cloudpickle
import loky
import numpy as np
from threadpoolctl import ThreadpoolController

# Starting workers takes several seconds, as each imports PyMC and compiles.
_WORTH_PROCESSES = 20.0
_DEFAULT_CORES = 4
_RESTARTS = 2
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)

Finished = Iterator[tuple[int, Any]]


def spawn_seeds(random_seed: Any, count: int) -> list[np.random.SeedSequence]:
    """``count`` independent seeds, from anything that ``pm.sample`` takes as ``random_seed``."""
    try:
        entropy = np.random.default_rng(random_seed).integers(2**63, size=2).tolist()
    except (TypeError, ValueError) as error:
        raise ValueError(
            "`random_seed` must be a non-negative integer, a sequence of them, a Generator or "
            f"None; got {random_seed!r}."
        ) from error
    return np.random.SeedSequence(entropy).spawn(count)


def as_count(name: str, value: Any) -> int:
    """Check that the argument ``name`` is a positive integer."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer; got {value!r}.")
    return int(value)


def check_workers(cores: Any, executor: Any) -> None:
    """Refuse bad ``cores`` or ``executor``; for calling before any long work."""
    if cores is not None:
        as_count("cores", cores)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a concurrent.futures.Executor; got {type(executor).__name__}. "
            "For Dask, pass `client.get_executor()`."
        )


def map_tasks(
    function: Callable[[Any, Any], Any],
    shared: Any,
    tasks: Sequence[Any],
    *,
    cores: int | None = None,
    executor: Executor | None = None,
    progressbar: bool = False,
    description: str = "Working",
    partial: bool = False,
) -> list[Any]:
    """``[function(shared, task) for task in tasks]``, here or on workers.

    ``function`` and ``shared`` reach each worker once, by cloudpickle, so whatever ``shared``
    caches lasts for all its tasks. Tasks should be small, and hold their own seeds. With
    ``cores=None``, processes start only once the work has proved long. With ``partial``, an
    interrupt returns the results of the tasks that have finished, if there are any.
    """
    check_workers(cores, executor)
    results: dict[int, Any] = {}
    try:
        with (
            _progress(progressbar, description, len(tasks)) as advance,
            _one_thread(),
            closing(_run(function, shared, dict(enumerate(tasks)), cores, executor)) as finished,  # type: ignore[type-var]
        ):
            for index, result in finished:
                results[index] = result
                advance()
    except KeyboardInterrupt:
        if not (partial and results):
            raise
    return [results[index] for index in sorted(results)]


def _run(
    function: Any, shared: Any, left: dict[int, Any], cores: int | None, executor: Executor | None
) -> Finished:
    """Yield the results as they come, removing their tasks from ``left``."""
    workers = cores or min(_DEFAULT_CORES, loky.cpu_count())
    if executor is not None:
        try:
            yield from _on_executor(executor, _Parcel.of(function, shared), left)
        except BrokenExecutor:
            warnings.warn("The executor has broken; finishing on this machine.", stacklevel=2)
    quickest = np.inf
    while left and (cores is None or min(workers, len(left)) == 1):
        index, start = next(iter(left)), time.perf_counter()
        result = function(shared, left.pop(index))
        seconds = time.perf_counter() - start
        yield index, result
        # The first task may have compiled, so it takes two to judge the rest.
        judged, quickest = quickest < np.inf, min(quickest, seconds)
        if judged and cores is None and quickest * len(left) > _WORTH_PROCESSES:
            cores = workers
    if left:
        yield from _on_processes(min(workers, len(left)), _Parcel.of(function, shared), left)


class _Parcel(NamedTuple):
    """A function and its shared argument, on their way to a worker."""

    key: str
    content: bytes | None

    @classmethod
    def of(cls, function: Any, shared: Any) -> "_Parcel":
        try:
            return cls(uuid.uuid4().hex, cloudpickle.dumps((function, shared)))
        except Exception as error:
            raise TypeError(
                f"The job cannot be sent to other processes ({error}). Pass `cores=1` and no "
                "`executor`, or remove what cannot be pickled from your functions."
            ) from error

    @property
    def label(self) -> "_Parcel":
        return _Parcel(self.key, None)


def _on_processes(workers: int, parcel: _Parcel, left: dict[int, Any]) -> Finished:
    for restarts in range(_RESTARTS + 1):
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_start_worker, initargs=(parcel,), env=_ONE_THREAD
        )
        try:
            yield from _collect(pool, parcel.label, parcel, left, 2 * workers)
            return
        except BrokenExecutor as error:
            if restarts == _RESTARTS:
                raise RuntimeError(
                    "Worker processes keep dying, perhaps for lack of memory. Pass fewer `cores`."
                ) from error
        finally:
            pool.shutdown(kill_workers=True)


def _on_executor(executor: Executor, parcel: _Parcel, left: dict[int, Any]) -> Finished:
    if type(executor).__module__.startswith("distributed."):
        # As a task's result, Dask copies it once to each worker, and makes it again if it is lost.
        held = executor._client.submit(_Parcel, *parcel, key=f"parcel-{parcel.key}")  # type: ignore[attr-defined]
        return _collect(executor, held, held, left, len(left))
    return _collect(executor, parcel.label, parcel, left, len(left))


def _collect(
    executor: Executor, light: Any, full: Any, left: dict[int, Any], most: int
) -> Finished:
    """Send tasks with ``light``; whenever workers lack the parcel, send one task with ``full``."""
    waiting, running = deque(left), dict[Future[Any], int]()
    carrier: Future[Any] | None = None
    wanted = False
    try:
        while left:
            if wanted and waiting and carrier is None:
                index, wanted = waiting.popleft(), False
                carrier = executor.submit(_work, full, left[index])
                running[carrier] = index
            while waiting and len(running) < most:
                index = waiting.popleft()
                running[executor.submit(_work, light, left[index])] = index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, answer = running.pop(future), future.result()
                if future is carrier:
                    carrier = None
                if answer is None:
                    waiting.appendleft(index)
                    wanted = True
                else:
                    del left[index]
                    yield index, answer[0]
    finally:
        for future in running:
            future.cancel()


# Compiled functions hold state, so each thread of a worker has a copy of its own.
_worker = threading.local()
_first_task = threading.Lock()


def _start_worker(parcel: _Parcel) -> None:
    _worker.parcel = parcel


def _work(parcel: _Parcel, task: Any) -> tuple[Any] | None:
    """The result of ``task``, or None if this worker has not been sent the parcel."""
    with _one_thread():
        if getattr(_worker, "key", None) == parcel.key:
            return (_worker.function(_worker.shared, task),)
        content = parcel.content or getattr(_worker, "parcel", parcel).content
        if content is None:
            return None
        with _first_task:  # PyTensor cannot compile in two threads at once
            _worker.function, _worker.shared = cloudpickle.loads(content)
            _worker.key = parcel.key
            return (_worker.function(_worker.shared, task),)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def _one_thread() -> Any:
    """Threads would oversubscribe the workers' cores, and change the rounding of sums."""
    return _controller().limit(limits=1)


@contextmanager
def _progress(shown: bool, description: str, total: int) -> Iterator[Callable[[], None]]:
    if not shown:
        yield lambda: None
        return
    from pymc.progress_bar import create_simple_progress

    with create_simple_progress(progressbar=True) as progress:
        bar = progress.add_task(description, total=total)
        yield lambda: progress.advance(bar)
