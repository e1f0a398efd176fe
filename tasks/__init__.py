"""Prefect tasks, and all else that talks to Prefect: retries, logs, limits and artifacts around the engine."""
