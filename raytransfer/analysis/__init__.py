"""Statistics, figures and the report, from saved runs."""
