# Hands the RayJob to the LocalQueue `ftn`, which must exist. Kueue starts it as soon as there is quota.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |
      - op: add
        path: /metadata/labels
        value: {kueue.x-k8s.io/queue-name: ftn}
      # Kueue admits a fixed number of pods.
      - {op: replace, path: /spec/rayClusterSpec/enableInTreeAutoscaling, value: false}
      - {op: remove, path: /spec/rayClusterSpec/autoscalerOptions}
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/minReplicas, value: 2}
