"""Kubernetes: installing the platform, and a sweep as a KubeRay RayJob."""
