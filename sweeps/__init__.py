"""From a sweep file to runs: planning, launching and the MLflow mirror."""
