"""qcore's benchmarks: latency and accuracy beside float eager and the other int8 engines."""
