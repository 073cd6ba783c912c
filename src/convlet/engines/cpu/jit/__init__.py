"""A small vector language, its compiler and cache, and the threads that run what it makes."""
