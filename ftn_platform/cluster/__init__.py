"""Kubernetes: a sweep as a KubeRay RayJob."""
