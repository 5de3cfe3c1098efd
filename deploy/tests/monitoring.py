"""A real Prometheus, set up from the chart's objects, and the queries of the dashboard, the alerts and KEDA."""

import json
import os
import re
import urllib.parse

import yaml
from cluster import MONITORING, NAMESPACE, Pod
from support import REPOSITORY, Json, Scratch, eventually, free_port, http, passed

DASHBOARD = json.loads((REPOSITORY / "deploy/grafana.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
SCALED_OBJECT = yaml.safe_load((REPOSITORY / "deploy/keda.yaml").read_text())
[KEDA_QUERY] = [each["metadata"]["query"] for each in SCALED_OBJECT["spec"]["triggers"] if each["type"] == "prometheus"]
# Only two clusters that replicate could give these panels data.
MAY_BE_EMPTY = {"Relay lag"}


def check_metric_names() -> None:
    source = "".join(path.read_text() for path in REPOSITORY.glob("host/*/src/**/*.rs"))
    declared = set(re.findall(r'Metric::\w+\(\s*"(evenkeel_\w+)"', source))
    named = set(re.findall(r"evenkeel_\w+", json.dumps(DASHBOARD) + KEDA_QUERY))
    assert named <= declared, f"no code declares {sorted(named - declared)}"
    passed(f"the code declares all {len(named)} metrics that the queries name")


def scrape_config(pod: Pod) -> Json:
    """Does the Prometheus Operator's work for one pod of a ServiceMonitor."""
    [monitor] = pod.release.objects(f"apis/{MONITORING}/v1", "servicemonitors")
    [endpoint] = monitor["spec"]["endpoints"]
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    [service] = [each for each in pod.release.services if wanted <= each["metadata"]["labels"].items()]
    [port] = [each["targetPort"] for each in service["spec"]["ports"] if each["name"] == endpoint["port"]]
    labels = {"namespace": NAMESPACE, "pod": pod.name, "job": service["metadata"]["name"]}
    names = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    return {
        "job_name": pod.name,
        "scheme": endpoint.get("scheme", "http"),
        "metrics_path": endpoint["path"],
        "tls_config": {
            "ca_file": str(pod.cluster.certificates.ca),
            "server_name": endpoint.get("tlsConfig", {}).get("serverName", ""),
        },
        "static_configs": [{"targets": [f"127.0.0.1:{pod.ports[port]}"], "labels": labels}],
        "relabel_configs": [{names.get(key, key): value for key, value in rule.items()} for rule in endpoint["relabelings"]],
    }


class Prometheus:
    def __init__(self, scratch: Scratch, pods: list[Pod]) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.rule_files = {
            release.name: scratch.write(f"{release.name}.rules", json.dumps(rules["spec"]))
            for release in {pod.release for pod in pods}
            for rules in release.objects(f"apis/{MONITORING}/v1", "prometheusrules")
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "2s"},
            "rule_files": list(map(str, self.rule_files.values())),
            "scrape_configs": list(map(scrape_config, pods)),
        }
        flags = [f"--config.file={scratch.write('prometheus.yml', json.dumps(config))}", f"--web.listen-address={self.address}"]
        scratch.start("prometheus", [os.environ["EVENKEEL_PROMETHEUS"], *flags, f"--storage.tsdb.path={scratch.path}/tsdb"])
        eventually("Prometheus", lambda: http(f"http://{self.address}/-/ready")[0] == 200)

    def get(self, route: str, **parameters: str) -> Json:
        status, text = http(f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, f"{parameters}: {text}"
        return json.loads(text)["data"]

    def series(self, query: str) -> list[Json]:
        return [each for each in self.get("query", query=query)["result"] if each["value"][1] != "NaN"]

    def values(self, query: str) -> list[float]:
        return [float(each["value"][1]) for each in self.series(query)]

    def check_dashboard(self) -> None:
        variables = {"__rate_interval": "1m"}

        def filled(query: str) -> str:
            return re.sub(r"\$(\w+)", lambda found: variables[found[1]], query)

        for variable in DASHBOARD["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                values = {each["metric"].get(found[2]) for each in self.series(filled(found[1]))} - {None}
                assert values, f"the variable {variable['name']} has no value"
                variables[variable["name"]] = variable.get("allValue", "|".join(values))
                assert variable["name"] != "namespace" or NAMESPACE not in values, "the pods' namespace hides Temporal's"

        def check(title: str, target: Json) -> None:
            query = filled(target["expr"])
            eventually(f"data for {title}: {query}", lambda: self.series(query) or title in MAY_BE_EMPTY, 20)
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            labels = {label for each in self.series(query) for label in each["metric"]}
            assert legend <= labels or title in MAY_BE_EMPTY, f"{title} has no label {legend - labels}"

        targets = [(panel["title"], target) for panel in PANELS for target in panel["targets"]]
        for title, target in targets:
            check(title, target)
        passed(f"the dashboard's {len(targets)} queries run, and only {', '.join(MAY_BE_EMPTY)} may be empty")

    def check_alerts(self, with_certificate: str) -> None:
        shipped = yaml.safe_load((REPOSITORY / "examples/alerts.yml").read_text())
        names = sorted(rule["alert"] for group in shipped["groups"] for rule in group["rules"])

        def rules(release: str) -> list[Json]:
            groups = [group for group in self.get("rules")["groups"] if group["file"] == str(self.rule_files[release])]
            return [rule for group in groups for rule in group["rules"]]

        def check(release: str) -> None:
            eventually(f"the rules of {release}", lambda: all(rule["health"] == "ok" for rule in rules(release)), 20)
            assert sorted(rule["name"] for rule in rules(release)) == names
            for rule in rules(release):
                for selector in re.findall(r"\b(?:evenkeel_\w+|up\b)(?:{[^}]*})?", rule["query"]):
                    assert f'job="{NAMESPACE}/{release}-evenkeel"' in selector, f"{rule['name']} sees other releases"

        def releases_with_the_alert() -> list[str]:
            alert = "EvenkeelCertificateExpiring"
            return [each for each in self.rule_files if any(rule["name"] == alert and rule["alerts"] for rule in rules(each))]

        for release in self.rule_files:
            check(release)
        eventually("one release's alert", lambda: releases_with_the_alert() == [with_certificate], 20)
        passed(f"Prometheus evaluates all {len(names)} alerts, and each release raises only its own")
