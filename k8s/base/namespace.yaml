apiVersion: v1
kind: Namespace
metadata:
  name: ftn
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Only a sweep's autoscaler gets its token. Bind a cloud role to it to reach the bucket without the secret `s3`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ftn
automountServiceAccountToken: false
