"""The four deployments. `jointflow up` serves them; prefect.yaml puts them on a site's own work pool."""
