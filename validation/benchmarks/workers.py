"""The speed-up from two workers on a slow simulator."""

import time
from functools import partial

import joblib
from distributed import Client, LocalCluster
from scipy import stats

import rareevent
from rareevent.arrays import Floats

SECONDS_A_POINT = 0.005
BUDGETS = (30_000, 5_000)


def slow_simulator(seconds: float, point: Floats) -> float:
    """Keeps a core busy, as a real solver would."""
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
    return float(point.sum())


def timed(seconds: float, budget: int) -> tuple[float, float]:
    began, simulator = time.perf_counter(), partial(slow_simulator, seconds)
    estimate = rareevent.probability(
        simulator, [stats.lognorm(0.3)] * 6, 10, budget=budget, vectorized=False, rng=0
    )
    return time.perf_counter() - began, estimate.value


def main() -> None:
    runs = {}
    print("| Calls | Backend | Seconds | Speed-up | Same result |\n|---|---|---|---|---|")
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        for budget in BUDGETS:
            for backend, workers in (("sequential", 1), ("loky", 2), ("dask", 2)):
                with joblib.parallel_config(backend, n_jobs=workers):
                    timed(0, 200)  # starts the workers
                    runs[backend] = seconds, value = timed(SECONDS_A_POINT, budget)
                serial_seconds, serial_value = runs["sequential"]
                same = "yes" if value == serial_value else "no"
                print(
                    f"| {budget:,} | {backend} | {seconds:.1f} "
                    f"| {serial_seconds / seconds:.2f} | {same} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
