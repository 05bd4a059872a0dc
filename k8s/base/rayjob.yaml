# The quickstart on two GPUs, suspended. `ftn submit` makes its jobs from this file.
# KubeRay adds the start commands, the liveness and readiness probes, and the token of each cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: quickstart
spec:
  suspend: true
  # KubeRay pastes this into a shell, so the sweep itself arrives as files.
  entrypoint: ftn sweep /etc/ftn/sweep.yaml
  # Each retry gets a new cluster, and goes on from `storage`. The submitter sets this to 0 if the sweep itself fails.
  backoffLimit: 3
  submitterConfig: {backoffLimit: 1}
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    metadata:
      labels: &labels {ftn-platform/role: sweep}
    spec:
      restartPolicy: Never
      serviceAccountName: ftn-submitter
      enableServiceLinks: false
      affinity:  # It must outlive the head's node to report its loss.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {ftn-platform/role: sweep, ray.io/node-type: head}
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: ftn-train
          command: [python, -m, ftn_platform.cluster.submitter]
          env:
            - name: FTN_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: FTN_RAYJOB
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {cpu: "1", memory: 512Mi}
      securityContext: *container-security
      volumeMounts:  # The container that runs the sweep gets no Kubernetes token.
        - {name: autoscaler-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # Nothing trains here.
        object-store-memory: "536870912"
      template:
        metadata:
          labels: *labels
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            ftn-platform/weights: s3://ftn/sweeps/weights
            ftn-platform/pipeline: "{}"
            ftn-platform/sweep: |
              pipeline: quickstart
              set: {name: quickstart, storage: "s3://ftn/sweeps"}
              search: {method.groups: [1, 4]}
        spec:
          restartPolicy: Never
          serviceAccountName: ftn
          automountServiceAccountToken: false
          enableServiceLinks: false
          terminationGracePeriodSeconds: 60
          securityContext: *pod-security
          containers:
            - name: head
              image: ftn-train
              envFrom: &environment
                - configMapRef: {name: ftn}
                - secretRef: {name: s3, optional: true}
              env:
                # Kubernetes expands $(…) in a `value`, but not in a field.
                - name: FTN_WEIGHTS
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.annotations['ftn-platform/weights']"}
                # Only the head talks to MLflow.
                - {name: MLFLOW_TRACKING_USERNAME, value: sweeps}
                - name: MLFLOW_TRACKING_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: mlflow-sweeps, key: password}
              resources:
                requests: {cpu: "1", memory: 6Gi}
                limits: {cpu: "4", memory: 6Gi}
              securityContext: *container-security
              volumeMounts:
                - {name: sweep, mountPath: /etc/ftn, readOnly: true}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: sweep
              downwardAPI:
                items:
                  - path: sweep.yaml
                    fieldRef: {fieldPath: "metadata.annotations['ftn-platform/sweep']"}
                  - path: pipeline.yaml
                    fieldRef: {fieldPath: "metadata.annotations['ftn-platform/pipeline']"}
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 1Gi}
            - name: autoscaler-token
              projected:
                sources:
                  - serviceAccountToken: {path: token, expirationSeconds: 3607}
                  - configMap: {name: kube-root-ca.crt}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 0
        maxReplicas: 2
        rayStartParams:
          object-store-memory: "536870912"
        template:
          metadata:
            labels: *labels
          spec:
            restartPolicy: Never
            serviceAccountName: ftn
            automountServiceAccountToken: false
            enableServiceLinks: false
            # On SIGTERM, Ray keeps the node for 30 seconds, in which the jobs write checkpoints.
            terminationGracePeriodSeconds: 60
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              # A dead node's pod is given up after a minute, not five.
              - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
            containers:
              - name: worker
                image: ftn-train
                envFrom: *environment
                resources:
                  requests: {cpu: "3", memory: 8Gi}
                  limits: {cpu: "3", memory: 8Gi, nvidia.com/gpu: "1"}
                securityContext: *container-security
                volumeMounts:
                  - {name: shared-memory, mountPath: /dev/shm}
            volumes:
              - name: shared-memory  # For Ray's objects and NCCL's buffers.
                emptyDir: {medium: Memory, sizeLimit: 2Gi}
