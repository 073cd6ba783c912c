"""The CPU engine: a planner chooses kernels, which are generated from Python and compiled by LLVM."""
