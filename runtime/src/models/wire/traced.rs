//! Adds the details that only the HTTP layer knows to the span that the door opened for a request.

use flyball_actors::telemetry::key;
use reqwest::StatusCode;
use serde::Deserialize;
use tracing::Span;
use url::Url;

use crate::door::Profile;
use crate::models::price::Tariff;
use crate::models::settings::ModelSettings;
use crate::telemetry::plain;

/// Every API names its reply in its first event, at the top or one level down.
#[derive(Deserialize)]
struct ReplyIdentity {
    #[serde(alias = "responseId")]
    id: Option<String>,
    #[serde(alias = "modelVersion")]
    model: Option<String>,
    #[serde(alias = "response")]
    message: Option<Box<ReplyIdentity>>,
}

pub(super) fn profile(settings: &ModelSettings, url: &Url) -> Profile {
    let host = url.host_str().map(|host| host.trim_matches(['[', ']']).to_owned());
    let tariff = Tariff::new(settings.price, &settings.knowledge.tiers);
    Profile {
        provider: settings.provider.as_str(),
        name: settings.name.clone(),
        server: host.zip(url.port_or_known_default()),
        stream: settings.stream,
        max_tokens: Some(settings.output_limit()),
        temperature: settings.temperature,
        top_p: settings.top_p,
        price: settings.price.map(|_| Box::new(move |usage: &_| tariff.cost(usage)) as _),
        raw: None,
    }
}

pub(super) fn answered(status: StatusCode) {
    Span::current().record(key::HTTP_STATUS, i64::from(status.as_u16()));
}

/// Records a reply's identity from its first event. An event without one is left for the decoder to
/// reject.
pub(super) fn began(json: &str) {
    let span = Span::current();
    if !span.has_field(key::RESPONSE_ID) {
        return;
    }
    let Ok(top) = serde_json::from_str::<ReplyIdentity>(json) else { return };
    let (id, model) = top.message.map(|inner| (inner.id, inner.model)).unwrap_or_default();
    span.record(key::RESPONSE_ID, top.id.or(id).as_deref().and_then(plain));
    span.record(key::RESPONSE_MODEL, top.model.or(model).as_deref().and_then(plain));
}
