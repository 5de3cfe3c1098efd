"""A real Kubernetes API server, and local processes in place of its pods."""

import base64
import json
import os
import re
import secrets
import ssl
import tomllib
from pathlib import Path

from support import REPOSITORY, Command, Json, Scratch, eventually, free_port, http, run

CHART = REPOSITORY / "deploy/helm/evenkeel"
NAMESPACE = "temporal"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
MONITORING = "monitoring.coreos.com"


class Certificates:
    """A CA, and one certificate that serves every server and client. It has two days left, which raises an alert."""

    def __init__(self, folder: Path) -> None:
        self.ca, self.cert, self.key = folder / "ca.crt", folder / "tls.crt", folder / "tls.key"
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
        run([*new, "-subj", "/CN=ca", "-keyout", folder / "ca.key", "-out", self.ca, "-addext", "keyUsage=keyCertSign"])
        signer: Command = ["-CA", self.ca, "-CAkey", folder / "ca.key"]
        leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:evenkeel.test,IP:127.0.0.1"]
        run([*new, "-subj", "/CN=evenkeel.test", "-keyout", self.key, "-out", self.cert, *signer, *leaf])
        self.trust = ssl.create_default_context(cafile=self.ca)


class Cluster:
    def __init__(self, scratch: Scratch, certificates: Certificates) -> None:
        self.scratch, self.certificates = scratch, certificates
        port, self.token = free_port(), secrets.token_hex()
        self.url = f"https://127.0.0.1:{port}"

        etcd = f"http://127.0.0.1:{free_port()}"
        etcd_flags = {
            "data-dir": scratch.path / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": f"http://127.0.0.1:{free_port()}",
        }
        server_flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": certificates.cert,
            "tls-private-key-file": certificates.key,
            "token-auth-file": scratch.write("tokens.csv", f"{self.token},admin,admin,system:masters\n"),
            "service-account-issuer": self.url,
            "service-account-key-file": certificates.cert,
            "service-account-signing-key-file": certificates.key,
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        for program, flags in [("etcd", etcd_flags), ("kube-apiserver", server_flags)]:
            scratch.start(program, [program, *(f"--{name}={value}" for name, value in flags.items())])

        config = {
            "clusters": [{"name": "local", "cluster": {"server": self.url, "certificate-authority": str(certificates.ca)}}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin", "namespace": NAMESPACE}}],
            "current-context": "local",
        }
        # Nothing is inherited, so that no variable can point Helm at another cluster.
        kubeconfig = scratch.write("kubeconfig", json.dumps(config))
        self.helm_env = {"PATH": os.environ["PATH"], "HOME": str(scratch.path), "KUBECONFIG": str(kubeconfig)}

        eventually("the API server", lambda: self.call("/readyz")[0] == 200)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        self.create(f"{CORE}/serviceaccounts", {"metadata": {"name": "default"}})
        for kind in ["ServiceMonitor", "PrometheusRule"]:
            self.define_monitoring_kind(kind)

    def define_monitoring_kind(self, kind: str) -> None:
        """The definition takes any content. Prometheus is the judge of that."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema}
        spec = {"group": MONITORING, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
        definition = {"metadata": {"name": f"{plural}.{MONITORING}"}, "spec": spec}
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        eventually(kind, lambda: self.call(f"/apis/{MONITORING}/v1/{plural}")[0] == 200)

    def call(self, path: str, body: Json = None) -> tuple[int, str]:
        return http(self.url + path, self.token, self.certificates.trust, body and json.dumps(body).encode())

    def get(self, path: str) -> Json:
        status, text = self.call(path)
        assert status == 200, f"{path}: {text}"
        return json.loads(text)

    def create(self, path: str, body: Json) -> None:
        status, text = self.call(path, body)
        assert status == 201, f"{path}: {text}"

    def create_secret(self, name: str, data: dict[str, str]) -> None:
        self.create(f"{CORE}/secrets", {"metadata": {"name": name}, "stringData": data})

    def secret(self, name: str, key: str) -> str:
        return base64.b64decode(self.get(f"{CORE}/secrets/{name}")["data"][key]).decode()

    def install(self, name: str, values: Json, chart: Path = CHART) -> "Release":
        run(["helm", "upgrade", "--install", name, chart, "--values", "-"], self.helm_env, json.dumps(values))
        return Release(self, name)


class Release:
    """What the API server holds after an install."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster, self.name = cluster, name
        [self.deployment] = self.objects("apis/apps/v1", "deployments")
        self.template = self.deployment["spec"]["template"]
        [self.container] = self.template["spec"]["containers"]

        # Only a pod meets the namespace's security standard, and no controller runs here to make one.
        pod = {"metadata": self.template["metadata"] | {"name": name}, "spec": self.template["spec"]}
        cluster.create(f"{CORE}/pods?dryRun=All", pod)
        assert self.container["securityContext"]["readOnlyRootFilesystem"]

        self.services = self.objects("api/v1", "services")
        self.budgets = self.objects("apis/policy/v1", "poddisruptionbudgets")
        selectors = [service["spec"]["selector"] for service in self.services]
        for selector in selectors + [budget["spec"]["selector"]["matchLabels"] for budget in self.budgets]:
            assert selector.items() <= self.template["metadata"]["labels"].items(), f"{selector} finds no pod"

    def objects(self, api: str, plural: str) -> list[Json]:
        path = f"/{api}/namespaces/{NAMESPACE}/{plural}?labelSelector=app.kubernetes.io/instance={self.name}"
        return list(self.cluster.get(path)["items"])


class Pod:
    """Runs a release's command with its variables and volumes. Only the paths and the addresses are moved."""

    def __init__(self, release: Release, number: int = 0) -> None:
        self.release, self.name = release, f"{release.name}-{number}"
        self.cluster, container = release.cluster, release.container
        self.root = self.cluster.scratch.path / self.name
        self.ports = {port["name"]: free_port() for port in container["ports"]}
        self.address = f"127.0.0.1:{self.ports['grpc']}"
        self.mount_volumes()

        self.env = {}
        for variable in container["env"]:
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            self.env[variable["name"]] = self.cluster.secret(**source) if source else self.moved(variable["value"])
        assert container["command"] == ["evenkeel"]
        binary = os.environ["EVENKEEL_BINARY"]
        subcommand, *flags = map(self.moved, container["args"])
        settings = Path(flags[flags.index("--config") + 1])
        text = settings.read_text()
        self.settings = tomllib.loads(text)

        # Some rules hold only off loopback, so the settings are checked with their real addresses first.
        if number == 0:
            report = run([binary, "config", "check", *flags], self.env)
            assert "warning" not in report.lower(), report
        for port in container["ports"]:
            assert f"0.0.0.0:{port['containerPort']}" in text, f"nothing listens on {port}"
            text = text.replace(f"0.0.0.0:{port['containerPort']}", f"127.0.0.1:{self.ports[port['name']]}")
        settings.write_text(text)
        # Real pods differ in their host names.
        if "group" in self.settings:
            flags.append(f"--set=group.member={self.name}")
        self.process = self.cluster.scratch.start(self.name, [binary, subcommand, *flags], self.env)

    def moved(self, text: str) -> str:
        mounts = "|".join(re.escape(mount["mountPath"]) for mount in self.release.container["volumeMounts"])
        return re.sub(mounts, lambda found: f"{self.root}{found[0]}", text)

    def mount_volumes(self, only: str | None = None) -> None:
        volumes = {volume["name"]: volume for volume in self.release.template["spec"]["volumes"]}
        for mount in self.release.container["volumeMounts"]:
            if only not in (None, mount["name"]):
                continue
            folder, volume = Path(self.moved(mount["mountPath"])), volumes[mount["name"]]
            folder.mkdir(parents=True, exist_ok=True)
            if "configMap" in volume:
                for key, text in self.cluster.get(f"{CORE}/configmaps/{volume['configMap']['name']}")["data"].items():
                    (folder / key).write_text(self.moved(text))
            elif "secret" in volume:
                for item in volume["secret"]["items"]:
                    (folder / item["path"]).write_text(self.cluster.secret(volume["secret"]["secretName"], item["key"]))

    def get(self, path: str, token: str = "", body: bytes | None = None) -> tuple[int, str]:
        scheme = "https" if "tls" in self.settings["access"] else "http"
        return http(f"{scheme}://127.0.0.1:{self.ports['admin']}{path}", token, self.cluster.certificates.trust, body)

    def probe(self, kind: str) -> bool:
        assert self.process.poll() is None, f"{self.name} has ended"
        get = self.release.container[f"{kind}Probe"]["httpGet"]
        url = f"{get['scheme'].lower()}://127.0.0.1:{self.ports[get['port']]}{get['path']}"
        return http(url, tls=self.cluster.certificates.trust)[0] == 200

    def wait_until_ready(self) -> None:
        eventually(f"the probes of {self.name}", lambda: all(map(self.probe, ["startup", "readiness", "liveness"])))

    def metric(self, series: str) -> float:
        """Returns the sum of the series that start with this text."""
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.rsplit(maxsplit=1)[1]) for line in lines if line.startswith(series))
