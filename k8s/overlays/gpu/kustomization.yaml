# Production: GPU nodes and a bucket of your own. Set the registry, the bucket, its region and the model.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ftn
resources: [../../base, disruption.yaml]
images:
  - {name: ftn-train, newName: registry.example.com/ftn-train, newTag: 0.1.0}
  - {name: ftn-serve, newName: registry.example.com/ftn-serve, newTag: 0.1.0}
  - {name: ftn-mlflow, newName: registry.example.com/ftn-mlflow, newTag: 0.1.0}
configMapGenerator:
  # Add AWS_ENDPOINT_URL for an S3 that is not Amazon's, and FTN_MIRROR for a copy of the published data sets.
  # The underscore keeps the placeholder from naming anyone's bucket.
  - name: ftn
    behavior: merge
    literals:
      - MLFLOW_ARTIFACTS_DESTINATION=s3://YOUR_BUCKET/mlflow
      - AWS_DEFAULT_REGION=us-east-1
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/rayClusterSpec/headGroupSpec/template/metadata/annotations/ftn-platform~1weights
        value: s3://YOUR_BUCKET/sweeps/weights
      - op: replace
        path: /spec/rayClusterSpec/headGroupSpec/template/metadata/annotations/ftn-platform~1sweep
        value: |
          pipeline: quickstart
          set: {name: quickstart, storage: "s3://YOUR_BUCKET/sweeps", resources.gpus_per_worker: 1}
          search: {method.groups: [1, 4]}
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/serveConfigV2
        value: |
          applications:
            - name: dial
              import_path: ftn_platform.serving.application:build
              args: {model: "models:/quickstart@champion", replicas: 2, cpus: 2, gpus: 1}
              deployments: [{name: dial, max_constructor_retry_count: 1000000}]
  - target: {kind: Deployment, name: mlflow}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/command/6, value: --workers=1}
      - {op: replace, path: /spec/template/spec/containers/0/command/6, value: --workers=4}
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          requests: {cpu: "1", memory: 3Gi}
          limits: {cpu: "4", memory: 6Gi}
  - target: {kind: StatefulSet, name: postgres}
    patch: |
      - {op: replace, path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage, value: 50Gi}
