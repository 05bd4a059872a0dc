# Hands the RayJob to the LocalQueue `ftn`, which must exist. Kueue starts it as soon as there is quota.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /metadata/labels
        value: {kueue.x-k8s.io/queue-name: ftn}
