"""Figures, the report and the gallery."""
