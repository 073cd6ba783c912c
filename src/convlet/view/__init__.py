"""Figures, pages and reports. Nothing here is imported until someone asks to see something."""
