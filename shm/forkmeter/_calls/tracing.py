"""OpenTelemetry's current span, for exemplars. The core comes here only once the app has imported OpenTelemetry."""

import sys
from functools import partial
from typing import Any

from forkmeter import _native
from forkmeter._log import warn_once


def _sampled_trace(api: Any) -> bytes | None:
    try:
        span = api.get_current_span().get_span_context()
        if not (span.is_valid and span.trace_flags.sampled):
            return None
        return int.to_bytes(span.trace_id << 64 | span.span_id, 24, "big")
    except (RecursionError, MemoryError):  # which say nothing of OpenTelemetry
        return None
    except Exception:
        _give_up()
        return None


def _give_up() -> None:
    _native.set_hooks(spans=None)
    warn_once("this release of OpenTelemetry is not as expected, so only `traceparent` gives exemplars")


def _find_tracer() -> list[str]:
    api, context = sys.modules.get("opentelemetry.trace"), sys.modules.get("opentelemetry.context")
    if (
        context and hasattr(api, "get_current_span") and hasattr(context, "detach")
    ):  # and so is fully imported
        try:
            context.detach(token := context.attach(context.get_current()))
            _native.set_hooks(spans=token.var, trace=partial(_sampled_trace, api))
        except Exception:
            _give_up()
    return []


_native.set_hooks(find_tracer=_find_tracer)
