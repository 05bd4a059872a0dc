# A sweep's submitter pod turns off the retries that cannot help, and deletes the pods of dead nodes.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ftn-submitter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ftn-submitter
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ftn-submitter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ftn-submitter}
subjects: [{kind: ServiceAccount, name: ftn-submitter}]
