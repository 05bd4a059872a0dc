# Nothing reaches a pod unless a policy here allows it. Outgoing traffic is open, for buckets and data sets.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed-by-default
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mlflow}
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: ftn-platform/role, operator: In, values: [sweep, service]}
      ports: [{port: 5000}]
---
# Ray and NCCL choose their ports freely.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sweep
spec:
  podSelector:
    matchLabels: {ftn-platform/role: sweep}
  ingress:
    - from:
        - podSelector:
            matchLabels: {ftn-platform/role: sweep}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: service
spec:
  podSelector:
    matchLabels: {ftn-platform/role: service}
  ingress:
    - from:
        - podSelector:
            matchLabels: {ftn-platform/role: service}
    - from:
        - namespaceSelector:
            matchLabels: {ftn-platform/client: "true"}
      ports: [{port: 8000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kuberay-operator
spec:
  podSelector:
    matchLabels: {ray.io/node-type: head}
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}, {port: 8000}]
