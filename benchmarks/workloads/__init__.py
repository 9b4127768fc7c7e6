"""Each module with a list `WORKLOADS` adds them to `benchmarks.speed` or, without a target, to `benchmarks.wide`."""
