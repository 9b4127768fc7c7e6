"""The routes, one module for each resource. It lists them in `ROUTERS` (under /v1) or `OPEN_ROUTERS`."""
