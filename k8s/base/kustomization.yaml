# MLflow, a sweep and a model service. `ftn install` applies an overlay, and makes the secrets that it needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ftn
resources:
  - namespace.yaml
  - network.yaml
  - postgres.yaml
  - mlflow.yaml
  - submitter.yaml
  - rayjob.yaml
  - rayservice.yaml
configMapGenerator:
  # The environment of every pod that runs our images. Jobs from `ftn submit` find it by this exact name.
  - name: ftn
    options: {disableNameSuffixHash: true}
    literals:
      - MLFLOW_TRACKING_URI=http://mlflow:5000
      - FTN_MLFLOW_UI=http://localhost:5000  # Where your browser finds MLflow, for the links that a sweep prints.
      - MLFLOW_ARTIFACTS_DESTINATION=s3://ftn/mlflow
      - MLFLOW_DISABLE_TELEMETRY=true
      - AWS_DEFAULT_REGION=us-east-1
      - RAY_USAGE_STATS_ENABLED=0
      - FTN_NODE_WAIT_SECONDS=3600
  - name: mlflow-auth
    files: [mlflow-auth.ini]
