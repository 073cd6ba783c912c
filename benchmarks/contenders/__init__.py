"""Each module builds a workload in one framework, as a skilled user of it would.

`training(work, mode, threads)` and `prediction(work, mode, threads)` give a function that runs so many
steps and returns the seconds of one. Peers get one batch, already normalized and in their own layout.
"""

import time


def timer(step, wait=lambda: None):
    def seconds_each(count):
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        return (time.perf_counter() - start) / count

    return seconds_each
