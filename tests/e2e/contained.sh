#!/usr/bin/env bash
# Runs a command against a one-node Kubernetes cluster that has namespaces of its own. The cluster has no route out,
# changes no setting of the machine, and ends with the command. It needs root, and cgroup v1.
#
#   contained.sh FOLDER COMMAND...
#
# FOLDER holds images/*.tar, which are imported, and manifests/*.yaml, with KubeRay's definitions and perhaps Kueue's.
# The image `pause` is the pods' sandbox. Imported images stay in FOLDER/containerd, and logs go to FOLDER/run/logs.
# On the PATH: etcd, Kubernetes' programs, coredns, containerd, runc, iptables, jq, kuberay-operator, and perhaps kueue.
set -euo pipefail
folder=$(realpath "$1")
shift
run=$folder/run node=10.200.0.1

if [ $$ != 1 ]; then
  remove_empty_cgroups() {
    while IFS=: read -r _ controller group; do
      controller=${controller#name=}
      find "/sys/fs/cgroup/${controller:-unified}$group/k8s.io" -depth -type d -delete 2>/dev/null || true
    done </proc/self/cgroup
  }
  trap remove_empty_cgroups EXIT
  unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc --kill-child bash "$0" "$folder" "$@"
  exit
fi

rm -rf "$run"
mkdir -p "$run"/{logs,cni,kubelet,etc/{upper,work},volumes/{1,2,3,4}}
start() { (cd "$run" && exec "$@" >"logs/$1.log" 2>&1) & }
wait_for() {
  for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return || sleep 1; done
  "$@"
}

# Mounts. Whatever a program here writes to the kernel's settings fails, or goes to a plain file.
for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controller in $(cut -d: -f2 /proc/self/cgroup); do
  mkdir "/sys/fs/cgroup/${controller#name=}"
  mount -t cgroup -o "${controller/name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
done
for path in /proc/sys/{kernel,vm,fs}; do mount --bind -o ro $path $path; done
cover() {
  local file=$run/cover${1//\//-}
  echo "$2" >"$file"
  mount --bind "$file" "$1"
}
cover /proc/sys/kernel/panic 10
cover /proc/sys/kernel/panic_on_oops 1
cover /proc/sys/vm/overcommit_memory 1
mount -t overlay -o "lowerdir=/etc,upperdir=$run/etc/upper,workdir=$run/etc/work" overlay /etc
rm -f /etc/resolv.conf /etc/hosts
echo "nameserver $node" >/etc/resolv.conf
echo "127.0.0.1 localhost node" >/etc/hosts
mount --make-rshared /

# Network
hostname node
ip link set lo up
ip link add node0 type veth peer name node1
ip address add $node/24 dev node0
ip link set node0 up
ip link set node1 up
ip route add 10.96.0.0/16 dev node0
cat >"$run/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
END

# Control plane. One certificate and one token serve every part.
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=kubernetes -keyout "$run/tls.key" -out "$run/tls.crt" 2>/dev/null \
  -addext "subjectAltName=IP:$node,IP:10.96.0.1,DNS:kubernetes.default,DNS:kubernetes.default.svc"
token=$(openssl rand -hex 24)
echo "$token,admin,1,system:masters" >"$run/tokens.csv"
export KUBECONFIG=$run/kubeconfig KUBECACHEDIR=$run/cache
cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
clusters: [{name: contained, cluster: {server: "https://$node:6443", certificate-authority: $run/tls.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: contained, context: {cluster: contained, user: admin}}]
current-context: contained
END
start etcd --data-dir=etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$node --authorization-mode=RBAC \
  --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
  --service-account-{key,signing-key}-file=tls.key --service-account-issuer=https://kubernetes.default.svc \
  --service-cluster-ip-range=10.96.0.0/16 --kubelet-preferred-address-types=InternalIP \
  --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true

cat >"$run/containerd.toml" <<END
version = 2
root = "$folder/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$run/cni"}
END
start containerd --config=containerd.toml
wait_for ctr version
for archive in "$folder"/images/*.tar; do
  [ "$archive" -ot "$folder/containerd/imported" ] || ctr -n k8s.io images import "$archive"
done
touch "$folder/containerd/imported"
ctr -n k8s.io containers list -q | xargs -r ctr -n k8s.io containers delete  # Those of the last run.

wait_for kubectl get --raw=/readyz
start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --root-ca-file=tls.crt \
  --service-account-private-key-file=tls.key --flex-volume-plugin-dir="$run/plugins"
start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false
cat >"$run/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
clusterDNS: [$node]
clusterDomain: cluster.local
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
volumePluginDir: $run/plugins
END
start kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --root-dir="$run/kubelet" --node-ip=$node
start kube-proxy --kubeconfig=kubeconfig --cluster-cidr=10.244.0.0/24 --oom-score-adj=0 --conntrack-max-per-core=0 \
  --conntrack-tcp-timeout-{established,close-wait}=0
cat >"$run/Corefile" <<END
cluster.local {
  bind $node
  kubernetes {
    kubeconfig $KUBECONFIG contained
  }
}
END
start coredns

# Volumes, and a policy that shrinks the pods' requests, so that a small machine holds them. Their limits stay.
for volume in "$run"/volumes/*; do
  cat <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: volume-${volume##*/}}
spec:
  capacity: {storage: 50Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $volume}
  nodeAffinity: {required: {nodeSelectorTerms: [matchExpressions: [{key: kubernetes.io/os, operator: Exists}]]}}
---
END
done | kubectl create -f - >/dev/null
kubectl create -f - >/dev/null <<'END'
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: small-requests}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >
          Object{spec: Object.spec{containers: object.spec.containers.map(each, Object.spec.containers{
            name: each.name, resources: Object.spec.containers.resources{requests: {"cpu": "50m", "memory": "64Mi"}}
          })}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: small-requests}
spec: {policyName: small-requests}
END

# The operators run beside the control plane, so Kueue's webhooks are called by address.
for manifest in "$folder"/manifests/*.yaml; do
  kubectl create --dry-run=client -o json -f "$manifest" |
    jq --arg url "https://$node:9443" --arg ca "$(base64 -w0 "$run/tls.crt")" \
      '(.webhooks[]?.clientConfig) |= {url: ($url + .service.path), caBundle: $ca}' |
    kubectl create -f - >/dev/null
done
kubectl wait --for=condition=Established crd --all >/dev/null
start kuberay-operator --enable-leader-election=false --metrics-addr=0 --health-probe-bind-address=127.0.0.1:8082
if command -v kueue >/dev/null; then
  cat >"$run/kueue.yaml" <<END
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {certDir: $run}
metrics: {bindAddress: "0"}
featureGates: {VisibilityOnDemand: false}
integrations: {frameworks: [batch/job, ray.io/rayjob, ray.io/raycluster]}
END
  install -D -t /etc/kueue/metrics/certs "$run"/tls.*
  start kueue --config=kueue.yaml
fi
wait_for kubectl wait --for=condition=Ready node/node
"$@"
