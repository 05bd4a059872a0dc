# Production, with sweeps admitted by Kueue.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gpu]
components: [../../components/kueue]
