"""The overlays, `ftn install` and `ftn submit` against an API server with KubeRay's definitions, but no operator."""

import base64
import gzip
import json
import os
import shlex
import ssl
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from kubernetes import client, config

from ftn_platform.cluster.submitter import delete_lost_pods
from ftn_platform.config import load_sweep

from .pods import OVERLAYS, SECRETS, objects, render, templates
from .processes import Process, free_port

pytestmark = pytest.mark.service

BUCKET = "storage=s3://bucket/sweeps"


def kubectl(*arguments, given=None, check=True):
    text = given if isinstance(given, str | None) else json.dumps(given)
    done = subprocess.run(["kubectl", "-n", "ftn", *arguments], input=text, capture_output=True, text=True, timeout=300)
    assert not (check and done.returncode), done.stderr
    return done


def rayjob(name):
    return json.loads(kubectl("get", "rayjob", name, "-o", "json").stdout)


def set_state(name, state, message=""):
    """As the operator would."""
    status = {"status": {"jobDeploymentStatus": state, "message": message}}
    kubectl("patch", "rayjob", name, "--subresource=status", "--type=merge", "-p", json.dumps(status))


@pytest.fixture(scope="module", autouse=True)
def api_server(tmp_path_factory, reference_data):
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    subprocess.run(["openssl", "genrsa", "-out", folder / "key.pem", "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text("of-the-admin,admin,1,system:masters\nof-a-guest,guest,2\n")
    (folder / "kubeconfig").write_text(
        json.dumps(
            {
                "clusters": [
                    {
                        "name": name,
                        "cluster": {
                            "server": f"https://127.0.0.1:{at}",
                            "certificate-authority": str(folder / "apiserver.crt"),
                        },
                    }
                    for name, at in (("up", port), ("down", 1))
                ],
                "users": [
                    {"name": "admin", "user": {"token": "of-the-admin"}},
                    {"name": "guest", "user": {"token": "of-a-guest"}},
                ],
                "contexts": [
                    {"name": f"{user}-{cluster}", "context": {"cluster": cluster, "user": user}}
                    for user, cluster in (("admin", "up"), ("guest", "up"), ("admin", "down"))
                ],
                "current-context": "admin-up",
            }
        )
    )
    etcd = ["etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peers}"]
    command = [
        *("kube-apiserver", f"--etcd-servers={store}", f"--secure-port={port}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://ftn.invalid",
        ),
        *(f"--service-account-{kind}-file={folder}/key.pem" for kind in ("key", "signing-key")),
        *("--service-cluster-ip-range=10.96.0.0/24", "--disable-admission-plugins=ServiceAccount"),
    ]
    with (
        Process(
            [
                *etcd,
                f"--initial-advertise-peer-urls={peers}",
                f"--initial-cluster=default={peers}",
                "--unsafe-no-fsync",
            ],
            folder / "etcd",
        ),
        Process(command, folder / "server") as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        server.until(lambda: kubectl("get", "--raw=/readyz", check=False).returncode == 0, 1)
        for definition in (reference_data / "kuberay-crds").glob("*.gz"):
            kubectl("create", "-f", "-", given=gzip.decompress(definition.read_bytes()).decode())
        server.until(lambda: kubectl("get", "rayjobs,rayservices", check=False).returncode == 0, 1)
        install = ["ftn", "install", OVERLAYS / "cpu", "--timeout=1"]
        assert "Not ready after 1 s: deployment/mlflow" in Process(install, folder / "install").ends(1).err
        yield folder


@pytest.fixture
def start_submitter(api_server):
    """Makes a job's submitter pod, on a node whose kubelet is a web server that gives the lines of `log`."""
    log = []

    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.writelines(f"2030-01-01T00:00:00.{at:09d}Z {line}\n".encode() for at, line in enumerate(log))

    def start(job):
        pod = as_pod(rayjob(job)["spec"]["submitterPodTemplate"], job)
        pod["metadata"]["labels"]["batch.kubernetes.io/job-name"] = job
        pod["spec"]["nodeName"] = "node"
        kubectl("create", "-f", "-", given=pod)
        return log

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(api_server / "apiserver.crt", api_server / "apiserver.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Kubelet) as kubelet:
        kubelet.socket = tls.wrap_socket(kubelet.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_port}},
        }
        kubectl(
            "create",
            "-f",
            "-",
            given={"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": status},
        )
        threading.Thread(target=kubelet.serve_forever, daemon=True).start()
        yield start
        kubelet.shutdown()


def as_pod(template, name="pod"):
    """A StatefulSet's pods get volumes for its claims."""
    spec = template["spec"]
    mounted = {mount["name"] for mount in spec["containers"][0].get("volumeMounts", ())}
    volumes = {name: {"name": name, "persistentVolumeClaim": {"claimName": name}} for name in mounted}
    volumes |= {volume["name"]: volume for volume in spec.get("volumes", ())}
    metadata = template["metadata"] | {"name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | {"volumes": list(volumes.values())}}


def assert_restricted(manifest):
    """The namespace enforces that level on pods, but does not look inside KubeRay's objects."""
    pods = [as_pod(template, f"pod-{index}") for index, template in enumerate(templates(manifest))]
    everything = {"apiVersion": "v1", "kind": "List", "items": pods}
    answer = kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", given=everything)
    assert (answer.stdout.count("created"), answer.stderr) == (len(pods), "")
    assert all(pod["spec"]["containers"][0]["resources"]["limits"].keys() >= {"cpu", "memory"} for pod in pods)
    return len(pods)


@pytest.mark.parametrize("overlay", sorted(path.name for path in OVERLAYS.iterdir()))
def test_every_overlay_is_accepted_and_its_pods_are_restricted(overlay):
    text = render(overlay)
    kubectl("create", "namespace", overlay)  # Some fields cannot change, so each overlay gets its own.
    moved = text.replace("namespace: ftn\n", f"namespace: {overlay}\n")
    kubectl("-n", overlay, "apply", "--validate=strict", "--warnings-as-errors", "-f", "-", given=moved)
    assert assert_restricted(list(objects(text).values())) >= 7
    assert "Secret" not in {kind for kind, _ in objects(text)}


def test_the_install_makes_every_secret_that_a_pod_needs(pods):
    made = json.loads(kubectl("get", "secrets", "-o", "json").stdout)["items"]
    assert {each["metadata"]["name"]: each["data"].keys() for each in made} == {
        name: keys.keys() for name, keys in SECRETS.items()
    }
    given = {
        value for template in templates(list(pods.objects.values())) for value in pods.environment(template).values()
    }
    assert given >= {value for keys in SECRETS.values() for value in keys.values()}


def test_installing_again_keeps_every_secret_and_refuses_other_keys(cli, monkeypatch):
    before = kubectl("get", "secrets", "-o", "json").stdout
    assert cli("install", OVERLAYS / "cpu", "--timeout=1").status == 1  # No pod runs here.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mine")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    answer = cli("install", OVERLAYS / "cpu", "--s3-keys")
    assert (answer.status, "other keys" in answer.err, "hunter2" in answer.err) == (2, True, False)
    assert kubectl("get", "secrets", "-o", "json").stdout == before

    Path("kustomization.yaml").write_text(f"{{namespace: own, resources: [{os.path.relpath(OVERLAYS.parent)}/base]}}")
    assert cli("install", ".", "--s3-keys", "--timeout=1").status == 1
    stored = json.loads(kubectl("-n", "own", "get", "secret", "s3", "-o", "json").stdout)["data"]
    assert base64.b64decode(stored["AWS_SECRET_ACCESS_KEY"]) == b"hunter2"


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ([OVERLAYS / "gpu"], "YOUR_BUCKET"),
        (["nowhere"], "such as k8s/overlays/cpu"),
        ([OVERLAYS.parent / "components" / "kueue"], "not an overlay"),
        ([OVERLAYS / "cpu", "--context=guest-up"], "forbidden"),
        ([OVERLAYS / "cpu", "--context=admin-down"], "refused"),
    ],
)
def test_an_install_that_cannot_work_gets_a_message(cli, arguments, cure):
    answer = cli("install", *arguments)
    assert answer.status == 2
    assert cure in answer.err


def test_only_a_pod_that_a_dead_node_left_behind_is_deleted(api_server):
    template = objects(render("cpu"))["RayJob", "quickstart"]["spec"]["submitterPodTemplate"]
    for name, cluster in (("lost", "ours"), ("working", "ours"), ("foreign", "theirs")):
        pod = as_pod(template, name)
        pod["metadata"]["labels"] = {"ray.io/cluster": cluster}
        pod["spec"]["nodeName"] = "dead"
        kubectl("create", "-f", "-", given=pod)
    kubectl("delete", "pods", "lost", "foreign", "--wait=false", "--grace-period=3600")
    core = client.CoreV1Api(config.new_client_from_config(str(api_server / "kubeconfig")))
    for hours, left in ((0, ["foreign", "lost", "working"]), (2, ["foreign", "working"])):
        delete_lost_pods(core, "ftn", "ours", datetime.now(UTC) + timedelta(hours=hours))
        assert kubectl("get", "pods", "-l", "ray.io/cluster", "-o", "name").stdout.replace("pod/", "").split() == left


def test_this_server_does_refuse_a_misspelt_field_and_a_pod_that_may_run_as_root():
    job = objects(render("gpu"))["RayJob", "quickstart"]
    pod = as_pod(next(templates(job)))
    del pod["spec"]["securityContext"]["runAsNonRoot"]
    assert "restricted" in kubectl("create", "-f", "-", given=pod, check=False).stderr
    job["spec"]["backofLimit"] = 1
    assert "backofLimit" in kubectl("create", "--validate=strict", "-f", "-", given=job, check=False).stderr


def test_what_the_user_wrote_stays_text(cli, python):
    text = "a \"b\" 'c' $(touch x) `touch x` $HOME; touch x"
    Path("study.yaml").write_text(json.dumps({"pipeline": "quickstart", "variants": {text: {}, "no": {"seed": 1}}}))
    overrides = ["name=my dial + 2", f"storage=s3://bucket/{text}", f"data.train=s3://bucket/{text}"]
    options = [
        "--image=registry.example.com/ftn-train:1",
        "--node-selector=spot=true",
        "--toleration=spot",
        "--queue=ftn",
    ]
    created = python("-m", "ftn_platform", "submit", "study.yaml", *overrides, *options, "--json").json
    job = rayjob(created["name"])
    assert assert_restricted(job) == 3

    annotations = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["metadata"].pop("annotations")
    assert "touch" not in json.dumps(job["spec"])
    for name in ("sweep", "pipeline"):
        Path(f"{name}.yaml").write_text(annotations[f"ftn-platform/{name}"])
    sweep = load_sweep("sweep.yaml", {})
    assert (sweep.name, list(sweep.variants)) == ("my dial + 2", [text, "no"])
    assert sweep.variants[text].storage == sweep.variants[text].data.train == f"s3://bucket/{text}"

    printed = cli("submit", "study.yaml", *overrides, "--check", "--dry-run").out
    stored = json.loads(kubectl("create", "--validate=strict", "-o", "json", "-f", "-", given=printed).stdout)
    assert stored["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["metadata"]["annotations"] == annotations
    assert cli("submit", "study.yaml", *overrides, f"name={text}").status == 2  # It cannot name a registered model.
    assert not Path("x").exists()


def test_the_same_command_joins_a_running_job_and_follows_the_next_to_its_end(start_submitter):
    command = ["ftn", "submit", "quickstart", BUCKET]
    first = Process(command, "first").ends()
    status, _, cancel = (shlex.split(line)[1:] for line in first.out.splitlines())
    name = status[-1]
    assert name in subprocess.run(status, capture_output=True, text=True, check=True).stdout

    with Process([*command, "--follow"], "second") as second:
        second.says(f"under way as {name}")
        log = start_submitter(name)
        for state in ("Running", "Retrying"):
            set_state(name, state)
            log.append(f"base: 100% {state} α")
            second.says(f"{name}: {state}")
            second.says(log[-1])
        set_state(name, "Failed", "out of retries")
        assert "out of retries" in second.ends(1).err
        assert [line for line in second.err.splitlines() if "base:" in line] == log

    with Process([*command, "--follow", "--json"], "third") as third:
        third.says(f"Created {name}-2")
        set_state(f"{name}-2", "Complete")
        assert json.loads(third.ends().out)["state"] == "Complete"
    subprocess.run(cancel, check=True)
    assert kubectl("get", "rayjob", name, check=False).returncode


@pytest.mark.parametrize(
    ("option", "cure"),
    [
        ("--namespace=none", "Run ftn install"),
        ("--context=guest-up", "forbidden"),
        ("--context=admin-down", "cluster-info"),
    ],
)
def test_a_cluster_that_refuses_gets_a_message(cli, monkeypatch, option, cure):
    monkeypatch.setattr("ftn_platform.metrics.weights._used", set())  # Those of earlier tests.
    answer = cli("submit", "quickstart", BUCKET, "--image=any", option)
    assert (answer.status, len(answer.err.splitlines())) == (2, 1)
    assert cure in answer.err
