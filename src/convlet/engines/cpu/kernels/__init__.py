"""Kernels: frozen descriptions of work on buffers, each of which writes its own machine code."""
