"""The process and its machine: ranks, seeds, the CPU and the console."""
