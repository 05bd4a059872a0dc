# A trial on a few CPUs, with an S3 server of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ftn
resources: [../../base]
components: [../../components/s3]
images:  # As `make images` names them. If you pushed them, put your registry before each newName.
  - {name: ftn-train, newName: ftn-train, newTag: 0.1.0}
  - {name: ftn-serve, newName: ftn-serve, newTag: 0.1.0}
  - {name: ftn-mlflow, newName: ftn-mlflow, newTag: 0.1.0}
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "1", memory: 4Gi}
          limits: {cpu: "1", memory: 4Gi}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations/0}
  - target: {kind: RayService}
    patch: |
      - op: replace
        path: /spec/serveConfigV2
        value: |
          applications:
            - name: dial
              import_path: ftn_platform.serving.application:build
              args: {model: "models:/quickstart@champion", replicas: 1, cpus: 2, gpus: 0}
              deployments: [{name: dial, max_constructor_retry_count: 1000000}]
      - op: replace
        path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources
        value:
          requests: {cpu: "1", memory: 3Gi}
          limits: {cpu: "2", memory: 3Gi}
      - {op: remove, path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/tolerations}
      - {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/0/replicas, value: 1}
      - {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/0/minReplicas, value: 1}
      - {op: replace, path: /spec/rayClusterConfig/workerGroupSpecs/0/maxReplicas, value: 1}
