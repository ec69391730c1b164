"""The ways of running an open file: on the CPU, at fixed batch sizes, and as CUDA graphs."""
