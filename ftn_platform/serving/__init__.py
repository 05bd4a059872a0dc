"""The HTTP service, on Ray Serve.

Ray's own processes import this package too, so it imports nothing itself.
"""
