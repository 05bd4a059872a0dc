# An S3 server on one volume, for clusters that have no bucket. It keeps no second copy of anything.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [seaweedfs.yaml]
configMapGenerator:
  - name: ftn
    behavior: merge
    literals: ["AWS_ENDPOINT_URL=http://s3:8333"]
