"""What the product needs of the machine: storage, locks, CPUs, threads, timing, processes and ONNX Runtime itself."""
