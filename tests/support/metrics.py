"""Read what the collector serves, with prometheus_client's parser as the judge."""

from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.test import Client

from forkmeter_exporter import make_wsgi_app


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def matching(self, metric, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == f"forkmeter_{metric}" and labels.items() <= sample.labels.items()
        ]

    def total(self, metric, **labels):
        return sum(sample.value for sample in self.matching(metric, **labels))

    def by(self, label, metric="calls_total", **labels):
        values = {sample.labels[label] for sample in self.matching(metric, **labels)}
        return {value: self.total(metric, **labels, **{label: value}) for value in values}


def client(*apps):
    return Client(make_wsgi_app(apps))


def scrape(*apps):
    response = client(*apps).get("/metrics")
    assert response.status_code == 200
    return Scrape(response.text)


def served(*apps, accept=""):
    """Each of the apps' own samples, by name and labels."""
    text = client(*apps).get("/metrics", headers={"Accept": accept}).text
    parse = openmetrics.text_string_to_metric_families if accept else text_string_to_metric_families
    return [
        sample
        for family in parse(text)
        for sample in family.samples
        if not sample.name.startswith("forkmeter_")
    ]


def exemplars(app):
    """Of the calls' durations, by resource and bucket."""
    text = client(app).get("/metrics", headers={"Accept": "application/openmetrics-text"}).text
    samples = (
        sample for family in openmetrics.text_string_to_metric_families(text) for sample in family.samples
    )
    return {(each.labels["resource"], each.labels["le"]): each.exemplar for each in samples if each.exemplar}


def values(app, name):
    return {
        tuple(value for label, value in sample.labels.items() if label != "application"): sample.value
        for sample in served(app)
        if sample.name == name
    }
