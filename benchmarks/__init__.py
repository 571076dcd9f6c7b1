"""Speed, as ratios measured side by side. Run `python -m benchmarks.cpu` or `python -m benchmarks.gpu`."""
