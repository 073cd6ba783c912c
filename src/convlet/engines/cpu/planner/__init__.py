"""Turns a graph into a program: which kernels, in which order, on which memory."""
