# Draining nodes takes the service's workers away one at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: service
spec:
  minAvailable: 1
  selector:
    matchLabels: {ftn-platform/role: service, ray.io/node-type: worker}
