apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  selector: {app.kubernetes.io/name: s3}
  ports: [{port: 8333}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: s3
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: s3}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mlflow}
        - podSelector:
            matchLabels: {ftn-platform/role: sweep}
      ports: [{port: 8333}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: s3
spec:
  serviceName: s3
  selector:
    matchLabels: {app.kubernetes.io/name: s3}
  template:
    metadata:
      labels: {app.kubernetes.io/name: s3}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: s3
          image: chrislusf/seaweedfs:4.18
          workingDir: /data
          command:
            - weed
            - server
            - -dir=/data
            - -ip=127.0.0.1  # The parts behind the S3 port ask for no key.
            - -ip.bind=127.0.0.1
            - -master.telemetry=false
            - -master.volumeSizeLimitMB=256
            - -volume.max=200
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port=8333
            - -s3.port.iceberg=0
          # Named one by one, so that the pod waits for both. Without them, the server would let anyone in.
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: s3, key: AWS_ACCESS_KEY_ID}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: s3, key: AWS_SECRET_ACCESS_KEY}
          ports: [{containerPort: 8333}]
          startupProbe:
            httpGet: &health {path: /healthz, port: 8333}
            failureThreshold: 30
            timeoutSeconds: 5
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 12}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
