"""Side-by-side benchmarks. Run them with `make bench`, or `make bench ARGS="tables --only strings"`."""
