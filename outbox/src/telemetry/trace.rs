//! Spans, named by OpenTelemetry's conventions for messaging.

use tracing::{Span, field::Empty, info_span};

use crate::{Context, event::Draft};

/// The span in which a message is made. Its context travels in the message's headers.
pub fn create(draft: &mut Draft) {
    let destination = draft.topic.unwrap_or(&draft.name);
    let _span = info_span!(
        "create",
        otel.name = format_args!("create {destination}"),
        otel.kind = "producer",
        messaging.system = "outbox",
        messaging.operation.name = "create",
        "messaging.operation.type" = "create",
        messaging.destination.name = destination,
        messaging.message.id = %draft.id,
    );
    #[cfg(feature = "opentelemetry")]
    w3c::inject(&_span, &mut draft.headers);
}

/// The span of one attempt by a handler or a publisher.
pub fn attempt(context: &Context, publishes: bool) -> Span {
    let message = context.message();
    macro_rules! span {
        ($operation:literal, $kind:literal) => {
            info_span!(
                parent: None,
                $operation,
                otel.name = format_args!("{} {}", $operation, message.topic()),
                otel.kind = $kind,
                otel.status_code = Empty,
                messaging.system = "outbox",
                messaging.operation.name = $operation,
                "messaging.operation.type" = $operation,
                messaging.destination.name = message.topic(),
                messaging.consumer.group.name = context.subscriber(),
                messaging.message.id = %message.id(),
                outbox.handler = context.handler(),
                outbox.attempt = context.attempt(),
            )
        };
    }
    let span = if publishes { span!("send", "client") } else { span!("process", "consumer") };
    #[cfg(feature = "opentelemetry")]
    w3c::adopt(&span, message.headers());
    span
}

#[cfg(feature = "opentelemetry")]
mod w3c {
    use std::collections::HashMap;

    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use crate::Headers;

    pub fn inject(span: &Span, headers: &mut Headers) {
        // The application's filter may leave out our spans and still keep its own.
        let context = if span.is_disabled() { Span::current().context() } else { span.context() };
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject_context(&context, &mut fields);
        headers.inherit(&fields.into_iter().filter(|(_, value)| !value.is_empty()).collect());
    }

    pub fn adopt(span: &Span, headers: &Headers) {
        if span.is_disabled() || headers.is_empty() {
            return;
        }
        let field = |name: &str| Some((name.to_owned(), headers.get(name)?.to_owned()));
        let fields: HashMap<_, _> = ["traceparent", "tracestate"].into_iter().filter_map(field).collect();
        // This fails only where the application has no OpenTelemetry layer.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&fields));
    }
}
