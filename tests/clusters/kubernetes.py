"""A Kubernetes of one node, which claims to have one GPU, with the claim `twinrun` on a folder."""

import json
import resource
from contextlib import contextmanager

from . import images, tools
from .sandbox import sandbox

IMAGE, OTHER_IMAGE = "localhost/standin:1", "localhost/standin:2"
NODE = "kubernetes"
# Both ranges are reserved for documentation.
_NODE_ADDRESS, _PODS, _SERVICES = "192.0.2.1", "192.0.2.0/24", "198.51.100.0/24"
_SOCKET = "/run/nodes-containerd.sock"
PAUSE = "localhost/pause:1"
# The kubelet wants these values for the whole machine, so it is shown files that hold them.
_KERNEL = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_KEYS = f"""
cd "$FOLDER"
new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -days 2 "$@"; }}
new -subj /CN=authority -addext keyUsage=critical,keyCertSign -keyout authority.key -out authority.pem
new -subj /CN=everyone/O=system:masters -CA authority.pem -CAkey authority.key -keyout own.key -out own.pem \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth,serverAuth \
    -addext subjectAltName=IP:127.0.0.1,IP:{_NODE_ADDRESS},IP:198.51.100.1,DNS:kubernetes.default.svc
openssl genrsa -out accounts.key
"""
_NETWORK = f"""
ip link add pods address 02:00:00:00:00:01 type bridge
ip address add {_NODE_ADDRESS}/24 dev pods
ip link set pods up
ip route add {_SERVICES} dev pods
mount --make-rshared /
"""


@contextmanager
def cluster():
    with sandbox(NODE, KUBECONFIG="{folder}/kubeconfig") as box:
        box.shell(_KEYS + _NETWORK, FOLDER=box.folder)
        for number, (name, value) in enumerate(_KERNEL.items()):
            box.shell(f"echo {value} >/run/{number} && mount --bind /run/{number} /proc/sys/{name}")
        _start_control_plane(box)
        _start_node(box)
        add_claim(box, "twinrun")
        box.wait_for("kubectl", "get", "serviceaccount/default")
        yield box


def load(box, archive):
    box.run("ctr", "--address", _SOCKET, "--namespace", "k8s.io", "images", "import", archive)
    archive.unlink()


def add_claim(box, name, namespace="default"):
    folder = box.folder / "volumes" / name
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = both | {"capacity": {"storage": "1Ti"}, "hostPath": {"path": str(folder)}}
    claim = both | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        box.run("kubectl", "apply", f"--namespace={namespace}", "-f", "-", input=json.dumps(manifest))
    return folder


def _start_control_plane(box):
    at = box.folder
    user = {"client-certificate": f"{at}/own.pem", "client-key": f"{at}/own.key"}
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": f"{at}/authority.pem"}
    context = {"cluster": "test", "user": "test", "namespace": "default"}
    config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
    for kind, value in (("user", user), ("cluster", server), ("context", context)):
        config[f"{kind}s"] = [{"name": "test", kind: value}]
    box.write(at / "kubeconfig", json.dumps(config))
    box.daemon("etcd", "--data-dir=/run/etcd", "--logger=zap", "--log-level=warn")
    box.daemon(
        "kube-apiserver",
        # With the cache, this old etcd makes every watch time out.
        *("--etcd-servers=http://127.0.0.1:2379", "--watch-cache=false", "--authorization-mode=RBAC"),
        *(f"--advertise-address={_NODE_ADDRESS}", f"--service-cluster-ip-range={_SERVICES}"),
        *(f"--tls-cert-file={at}/own.pem", f"--tls-private-key-file={at}/own.key"),
        *(f"--kubelet-client-certificate={at}/own.pem", f"--kubelet-client-key={at}/own.key"),
        *(f"--client-ca-file={at}/authority.pem", "--kubelet-preferred-address-types=InternalIP"),
        *(f"--service-account-{use}-file={at}/accounts.key" for use in ("key", "signing-key")),
        "--service-account-issuer=https://kubernetes.default.svc",
    )
    box.wait_for("kubectl", "get", "--raw=/readyz")
    alone = (f"--kubeconfig={at}/kubeconfig", "--leader-elect=false", "--secure-port=0")
    signing = (f"--root-ca-file={at}/authority.pem", f"--service-account-private-key-file={at}/accounts.key")
    box.daemon("kube-controller-manager", *alone, *signing)
    box.daemon("kube-scheduler", *alone)


def _start_node(box):
    at = box.folder
    addresses = {"type": "host-local", "subnet": _PODS, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
    box.write(at / "cni/a.conflist", json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))
    box.write(
        at / "containerd.toml",
        f'version = 2\nroot = "{at}/containerd"\nstate = "/run/containerd"\ngrpc.address = "{_SOCKET}"\n'
        f'[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "{PAUSE}"\n'
        "disable_apparmor = true\ndisable_hugetlb_controller = true\nrestrict_oom_score_adj = true\n"
        f'cni.bin_dir = "{tools.CONDA}/lib/cni"\ncni.conf_dir = "{at}/cni"\n',
    )
    box.daemon("containerd", "--config", at / "containerd.toml")
    box.wait_for("test", "-S", _SOCKET)
    [busybox] = tools.DEBIAN.glob("**/bin/busybox")
    load(box, images.save(at / "image.tar", PAUSE, {"/sleep": busybox}, {}, ["/sleep", "inf"]))
    load(box, images.save_standin(at / "image.tar", IMAGE))
    load(box, images.save_standin(at / "image.tar", OTHER_IMAGE, STANDIN_IS="another"))
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "tlsCertFile": f"{at}/own.pem",
        "tlsPrivateKeyFile": f"{at}/own.key",
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "authentication": {"x509": {"clientCAFile": f"{at}/authority.pem"}},
        # No image could be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "64Mi"},
    }
    box.write(at / "kubelet.json", json.dumps(kubelet))
    client = f"--kubeconfig={at}/kubeconfig"
    own = (f"--config={at}/kubelet.json", f"--root-dir={at}/kubelet", f"--node-ip={_NODE_ADDRESS}")
    box.daemon("kubelet", client, *own)
    # The limit on connections is the whole machine's.
    box.daemon("kube-proxy", client, "--conntrack-max-per-core=0", "--oom-score-adj=0")
    box.wait_for("kubectl", "wait", f"node/{NODE}", "--for=condition=Ready")
    capacity = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "1"}}})
    box.run("kubectl", "patch", f"node/{NODE}", "--subresource=status", "--type=merge", "--patch", capacity)
    box.wait_for("kubectl", "wait", f"node/{NODE}", r"--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=1")
