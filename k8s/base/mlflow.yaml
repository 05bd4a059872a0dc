apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports: [{port: 5000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate}  # Two servers must not set up one database together.
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mlflow}
    spec:
      serviceAccountName: ftn
      enableServiceLinks: false  # They would set MLFLOW_PORT to an address, which the server reads as its option.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: ftn-mlflow
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --backend-store-uri=postgresql+psycopg2:///mlflow
            - --host=0.0.0.0
            - --port=5000
            - --workers=1
            - --allowed-hosts=mlflow:*,mlflow.*.svc:*,mlflow.*.svc.cluster.local:*,localhost:*,127.0.0.1:*
          envFrom:
            - configMapRef: {name: ftn}
            - secretRef: {name: s3, optional: true}
          env:
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/mlflow-auth.ini}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
            # Whoever comes through a port-forward counts as local, and could have its assistant run commands here.
            - {name: MLFLOW_ENABLE_ASSISTANT_SANDBOX, value: "true"}
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow-admin, key: password}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: mlflow-admin, key: secret-key}
            # The password is not part of the database's address, where logs and process lists would show it.
            - {name: PGHOST, value: postgres}
            - {name: PGUSER, value: mlflow}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
          ports: [{containerPort: 5000}]
          startupProbe:
            httpGet: &health {path: /health, port: 5000}
            failureThreshold: 60
            timeoutSeconds: 5
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 12}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "2", memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: auth, mountPath: /etc/mlflow, readOnly: true}
      volumes:
        - name: auth
          configMap: {name: mlflow-auth}
