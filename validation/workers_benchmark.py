"""The speed-up from two workers on a slow simulator: ``python -m validation.workers_benchmark``."""

import time

import joblib
from distributed import Client, LocalCluster
from scipy import stats

import rareevent
from rareevent.arrays import Floats

SECONDS_A_POINT = 0.005


def slow_simulator(point: Floats) -> float:
    """Keeps a core busy, as a real solver would."""
    until = time.process_time() + SECONDS_A_POINT
    while time.process_time() < until:
        pass
    return float(point.sum())


def timed(budget: int) -> tuple[float, float]:
    began = time.perf_counter()
    estimate = rareevent.probability(
        slow_simulator, [stats.lognorm(0.3)] * 6, 10, budget=budget, vectorized=False, rng=0
    )
    return time.perf_counter() - began, estimate.value


def main() -> None:
    runs = {}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        for backend, workers in (("sequential", 1), ("loky", 2), ("dask", 2)):
            with joblib.parallel_config(backend, n_jobs=workers):
                timed(200)  # starts the workers
                runs[backend] = timed(5_000)
    serial_seconds, serial_value = runs["sequential"]
    print("| Backend | Seconds | Speed-up | Same result |\n|---|---|---|---|")
    for backend, (seconds, value) in runs.items():
        same = "yes" if value == serial_value else "no"
        print(f"| {backend} | {seconds:.1f} | {serial_seconds / seconds:.2f} | {same} |")


if __name__ == "__main__":
    main()
