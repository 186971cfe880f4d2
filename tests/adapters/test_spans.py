"""Looking for OpenTelemetry's current span."""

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
