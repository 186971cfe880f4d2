"""Looking for OpenTelemetry's current span."""

from tests.support.metrics import exemplars
from tests.support.processes import run_python


def test_a_call_near_the_end_of_the_stack_does_not_end_the_search_for_spans(name):
    result = run_python("""
        import forkmeter
        from opentelemetry import trace

        class Span(trace.NonRecordingSpan):
            asked = 0

            def get_span_context(self):
                Span.asked += 1
                if Span.asked == 1:
                    raise RecursionError
                return super().get_span_context()

        with trace.use_span(Span(trace.SpanContext(1, 2, False, trace.TraceFlags(1)))):
            for _ in range(10):
                forkmeter.entry("a").exit()
        print(Span.asked)
    """)

    assert (int(result.stdout) > 1, result.stderr) == (True, "")


def test_opentelemetry_s_current_span_is_followed_also_when_it_begins_inside_the_request(name):
    result = run_python("""
        import forkmeter, forkmeter.wsgi
        from opentelemetry.sdk.trace import TracerProvider, sampling
        from werkzeug.test import Client

        def app(environ, start_response):
            with TracerProvider().get_tracer("t").start_as_current_span("request") as span:
                forkmeter.entry("db").exit()
                print(f"{span.get_span_context().trace_id:032x}")
                start_response("200 OK", [])
            return []

        Client(forkmeter.wsgi.Middleware(app)).get(buffered=True)
        forkmeter.entry("outside").exit()
        with TracerProvider(sampling.ALWAYS_OFF).get_tracer("t").start_as_current_span("unsampled"):
            forkmeter.entry("unsampled").exit()
    """)

    found = {resource: each.labels["trace_id"] for (resource, _), each in exemplars(name).items()}
    assert (found, result.stderr) == (dict.fromkeys(("wsgi", "db"), result.stdout.strip()), "")
