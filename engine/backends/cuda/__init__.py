"""Triton kernels and CUDA graphs for NVIDIA GPUs from Ampere on."""
