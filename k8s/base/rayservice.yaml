# Serves whichever version has the alias. KubeRay adds the start commands, the probes and the cluster's token.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: dial
spec:
  serveConfigV2: |
    applications:
      - name: dial
        import_path: ftn_platform.serving.application:build
        args: {model: "models:/quickstart@champion", replicas: 2, cpus: 2, gpus: 1}
        deployments: [{name: dial, max_constructor_retry_count: 1000000}]
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        object-store-memory: "536870912"
      template:
        metadata:
          labels: &labels {ftn-platform/role: service}
        spec:
          serviceAccountName: ftn
          enableServiceLinks: false
          securityContext: &pod-security
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: ftn-serve
              envFrom: &settings
                - configMapRef: {name: ftn}
              env: &environment
                # With max_constructor_retry_count, this keeps a replica trying until the alias exists.
                - {name: RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT, value: "1000000"}
                # Models come through MLflow, as a user who can only read, so these pods get no key to the bucket.
                - {name: MLFLOW_TRACKING_USERNAME, value: service}
                - name: MLFLOW_TRACKING_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: mlflow-service, key: password}
                - name: FTN_SERVE_TOKEN
                  valueFrom:
                    secretKeyRef: {name: serve, key: token}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: 500m, memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts: &mounts
                - {name: shared-memory, mountPath: /dev/shm}
          volumes: &volumes
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 1Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams:
          object-store-memory: "536870912"
        template:
          metadata:
            labels: *labels
          spec:
            serviceAccountName: ftn
            enableServiceLinks: false
            terminationGracePeriodSeconds: 60
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: ftn-serve
                envFrom: *settings
                env: *environment
                ports:
                  - {name: serve, containerPort: 8000}
                resources:
                  requests: {cpu: "2", memory: 8Gi}
                  limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
                securityContext: *container-security
                volumeMounts: *mounts
            volumes: *volumes
