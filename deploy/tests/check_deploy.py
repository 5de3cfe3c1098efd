"""Installs the chart in several ways, runs what it renders, and watches that. Start it with scripts/check-deploy."""

import asyncio
import os
import secrets
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cluster import CHART, CORE, Certificates, Cluster, Pod
from monitoring import Prometheus, check_metric_names
from support import Json, Scratch, eventually, free_port, passed, run, scratch_folder
from traffic import check_with_traffic, start_haproxy

# Each row has the values for `--set`, and a part of the message that refuses them.
BAD_VALUES = [
    ("replicas=2", "set either upstream=HOST:PORT"),
    ("upstream=a:1,relay.from=b:1", "set either upstream=HOST:PORT"),
    ("upstream=temporal", "not an address"),
    ("upstream=a:1,service.port=70000", "port"),
    ("upstream=a:1,replica=3", "replica"),
    ("upstream=a:1,group.url=redis://:password@a:1", "put any password in"),
    ("upstream=a:1,group.url=redis://a:1,group.caSecret=ca", "rediss://"),
    ("upstream=a:1,group.passwordSecret=a", "needs group.url"),
    ("upstream=a:1,traces.sampleRatio=1.5", "sampleRatio"),
    ("upstream=a:1,drain.delaySeconds=30", "must not be above"),
    ("upstream=a:1,policies.file=a,policies.configMap=b", "set either policies.file"),
    ("upstream=a:1,settings.gateway.drain_timeout=1h", "the chart sets gateway.drain_timeout"),
    ("upstream=a:1,tls.upstream.secret=a", "the gateway's rights"),
    ("upstream=a:1,tls.listener.allowedSubjects={a}", "needs tls.listener.clientCaSecret"),
    ("upstream=a:1,tls.listener.clientCaSecret=a", "needs tls.listener.secret"),
    ("upstream=a:1,tls.admin.secret=a,serviceMonitor.enabled=true", "serviceMonitor.tlsConfig"),
    ("upstream=a:1,alerts.enabled=true", "serviceMonitor.enabled=true"),
    ("upstream=a:1,relay.tokenSecret=a", "need relay.from"),
    ("relay.from=a:1", "relay.allowAnyClient=true"),
    ("relay.from=a:1,relay.allowAnyClient=true,replicas=2", "one replica"),
    ("relay.from=a:1,relay.allowAnyClient=true,group.url=redis://a:1", "cannot join a group"),
]

POLICIES = """
[[policy]]
hook = "dispatch"
source = "builtin:least-loaded"

[[policy]]
hook = "admission"
source = "builtin:fair-tenants"
settings = { rules = [{ tenant = "limited", rate = 1, burst = 1 }] }
"""
MONITORED = {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}}
LISTENER_TLS = {"secret": "tls", "clientCaSecret": "ca", "allowedSubjects": ["*.test"]}
UPSTREAM_TLS = {"secret": "tls", "caSecret": "ca", "serverName": "evenkeel.test"}


class Collector(BaseHTTPRequestHandler):
    """Notes that traces have come."""

    has_traces = threading.Event()

    def do_POST(self) -> None:
        if self.rfile.read(int(self.headers["Content-Length"])) and self.path == "/v1/traces":
            self.has_traces.set()
        self.send_response(200)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def check_refusals() -> None:
    for values, message in BAD_VALUES:
        result = subprocess.run(["helm", "template", CHART, "--set", values], text=True, capture_output=True)
        _, _, error = result.stderr.partition("Error:")
        assert result.returncode != 0 and message in error, f"--set {values}: {result.stderr}"
    passed(f"the chart refuses {len(BAD_VALUES)} sets of bad values")


def start_temporal(scratch: Scratch) -> str:
    port = free_port()
    flags = ["--headless", "--log-level=error", "--ip=127.0.0.1", f"--port={port}", "--namespace=limited"]
    scratch.start("temporal", [os.environ["EVENKEEL_TEMPORAL"], "server", "start-dev", *flags])
    return f"127.0.0.1:{port}"


def start_valkey(cluster: Cluster) -> Json:
    """Returns the chart's values for a store that takes only TLS and a password."""
    port, password, files = free_port(), secrets.token_hex(), cluster.certificates
    cluster.create_secret("valkey", {"password": password})
    config = (
        f"bind 127.0.0.1\nport 0\ntls-port {port}\ntls-cert-file {files.cert}\ntls-key-file {files.key}\n"
        f"tls-auth-clients no\nrequirepass {password}\ndir {cluster.scratch.path}\n"
    )
    cluster.scratch.start("valkey", [os.environ["EVENKEEL_VALKEY"], cluster.scratch.write("valkey.conf", config)])
    return {"url": f"rediss://127.0.0.1:{port}", "passwordSecret": "valkey", "caSecret": "ca"}


def check_defaults(cluster: Cluster, temporal: str) -> None:
    gateway = Pod(cluster.install("plain", {"upstream": temporal}))
    gateway.wait_until_ready()
    assert gateway.release.deployment["spec"]["replicas"] == 2 and len(gateway.release.budgets) == 1
    # This is what `kubectl exec` does, which has only the pod's variables to find the token by.
    run([os.environ["EVENKEEL_BINARY"], "policy", "status", f"--admin=127.0.0.1:{gateway.ports['admin']}"], gateway.env)
    gateway.process.kill()
    passed("`upstream` alone gives a gateway that passes its probes")


def check_secured_gateway(cluster: Cluster, temporal: str) -> Pod:
    values = {
        "upstream": temporal,
        "tls": {"listener": LISTENER_TLS, "admin": {"secret": "tls"}},
        "tokens": {"adminSecret": "admin", "named": [{"name": "viewer", "secret": "viewer", "access": "read-only"}]},
        "policies": {"file": "paused = false\n"},
        "serviceMonitor": {"enabled": True, "tlsConfig": {"serverName": "evenkeel.test"}},
        "alerts": {"enabled": True},
        "settings": {"gateway": {"max_total_bytes": 1 << 30}, "listener": {"call_metrics": False}},
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "podAnnotations": {"team": "platform"},
        "image": {"pullSecrets": ["registry"]},
    }
    gateway = Pod(cluster.install("secured", values))
    gateway.wait_until_ready()
    assert gateway.settings["listener"]["call_metrics"] is False
    admin, viewer = cluster.secret("admin", "token"), cluster.secret("viewer", "token")
    assert [gateway.get("/v1/host", token)[0] for token in [admin, viewer, "wrong"]] == [200, 200, 401]
    passed("a gateway takes its TLS and its tokens from Secrets")

    paused = cluster.install("secured", values | {"policies": {"file": "paused = true\n"}})
    assert paused.template == gateway.release.template, "a change of policies would replace the pods"
    gateway.mount_volumes(only="policies")
    eventually("the pause", lambda: gateway.metric("evenkeel_policy_paused") == 1, 10)
    changed = cluster.install("secured", values | {"settings": {"log": {"level": "warn"}}})
    assert changed.template != gateway.release.template, "a change of settings would not reach the pods"
    passed("an upgrade changes policies in place, and settings by new pods")
    return gateway


def check_tls_upstream(cluster: Cluster, secured: Pod) -> None:
    """The secured gateway stands in for a Temporal that asks for a client certificate."""
    tls = {"listener": LISTENER_TLS, "upstream": UPSTREAM_TLS}
    cluster.create(f"{CORE}/configmaps", {"metadata": {"name": "own"}, "data": {"policies.toml": "paused = true\n"}})
    gateway = Pod(cluster.install("chained", {"upstream": secured.address, "tls": tls, "policies": {"configMap": "own"}}))
    relay = Pod(cluster.install("guarded", {"relay": {"from": secured.address, "tokenSecret": "viewer"}, "tls": tls}))
    for pod in [gateway, relay]:
        pod.wait_until_ready()
    assert gateway.metric("evenkeel_policy_paused") == 1
    # A relay is ready with no source, so its probes do not show that it got through.
    eventually("the relay's connections", lambda: relay.metric("evenkeel_gateway_upstream_connections"), 10)
    for pod in [gateway, relay]:
        pod.process.kill()
    passed("a gateway and a relay reach their upstream by mutual TLS")


def check_relay(cluster: Cluster, temporal: str) -> Pod:
    relay = Pod(cluster.install("relay", {"relay": {"from": temporal, "allowAnyClient": True}} | MONITORED))
    relay.wait_until_ready()
    spec = relay.release.deployment["spec"]
    assert (spec["replicas"], spec["strategy"]["type"], relay.release.budgets) == (1, "Recreate", [])
    passed("a relay runs alone, and passes its probes")
    return relay


def check_group(cluster: Cluster, temporal: str) -> list[Pod]:
    collector = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    values = {
        "upstream": temporal,
        "replicas": 3,
        "group": start_valkey(cluster),
        "policies": {"file": POLICIES},
        "traces": {"endpoint": f"http://127.0.0.1:{collector.server_port}", "sampleRatio": "0.5"},
        "drain": {"delaySeconds": 2, "timeoutSeconds": 3},
    }
    # The archive must hold the alerts, and not the link to them.
    run(["helm", "package", CHART, "--destination", cluster.scratch.path])
    [archive] = cluster.scratch.path.glob("evenkeel-*.tgz")
    release = cluster.install("group", values | MONITORED, archive)
    members = [Pod(release, number) for number in range(3)]
    for member in members:
        member.wait_until_ready()
    eventually("a group of three", lambda: all(member.metric("evenkeel_group_members") == 3 for member in members), 20)
    passed("three gateways form a group on a store with TLS and a password")
    return members


def main() -> None:
    check_metric_names()
    run(["helm", "lint", "--strict", CHART, "--set", "upstream=temporal:7233"])
    check_refusals()

    with scratch_folder() as scratch:
        temporal = start_temporal(scratch)
        files = Certificates(scratch.path)
        cluster = Cluster(scratch, files)
        cluster.create_secret("tls", {"tls.crt": files.cert.read_text(), "tls.key": files.key.read_text()})
        cluster.create_secret("ca", {"ca.crt": files.ca.read_text()})
        for name in ["admin", "viewer"]:
            cluster.create_secret(name, {"token": secrets.token_hex()})

        check_defaults(cluster, temporal)
        secured = check_secured_gateway(cluster, temporal)
        check_tls_upstream(cluster, secured)
        relay = check_relay(cluster, temporal)
        members = check_group(cluster, temporal)

        front = start_haproxy(scratch, members)
        pods = [secured, relay, *members]
        prometheus = Prometheus(scratch, pods)
        eventually("every pod to be scraped", lambda: prometheus.values("sum(up)") == [len(pods)])
        prometheus.check_alerts(with_certificate="secured")
        asyncio.run(asyncio.wait_for(check_with_traffic(front, members, prometheus), 180))
        assert Collector.has_traces.wait(10), "no trace reached the collector"
        passed("traces reach the collector")


if __name__ == "__main__":
    main()
