"""Text tables, plots, and the base class of reports."""
