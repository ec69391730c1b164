"""Files for the Ryzen AI NPU."""
