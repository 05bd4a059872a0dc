"""The HTTP service. `routes` makes the app, which `local_server` runs on uvicorn and `application` on Ray Serve.

A Ray cluster's head imports this package and loads no model, so this file imports nothing.
"""
