//! Reports a delegate's conversation as an agent span inside the call that started it.

use flyball_actors::record::ending::{Halt, Status};
use flyball_actors::run::Run;
use flyball_actors::telemetry::{OTHER, field, key, operation};
use flyball_actors::{open, telemetry};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::{context, fail, job};

/// The span of a delegate's conversation. It ends when this is dropped.
pub(crate) struct Delegated(Span);

impl Delegated {
    pub(crate) fn open(run: &Run, name: &str, provider: &str, model: &str) -> Self {
        Self(open!(
            name: operation::INVOKE_AGENT,
            field::NAME => format!("{} {name}", operation::INVOKE_AGENT),
            key::OPERATION => operation::INVOKE_AGENT,
            key::PROVIDER => telemetry::provider(provider),
            key::AGENT => name,
            key::JOB => &**run.log.job(),
            key::MODEL => telemetry::model(model),
            key::STATUS => Empty,
            key::REASON => Empty,
            key::ERROR_TYPE => Empty,
            field::STATUS => Empty,
        ))
    }

    /// Does the delegate's `work` inside the span.
    pub(crate) async fn around(
        self,
        work: impl Future<Output = Result<(), Halt>>,
    ) -> Result<(), Halt> {
        let ended = work.instrument(self.0.clone()).await;
        let halt = ended.clone().err().unwrap_or_else(Halt::completed);
        let reason = job::reason(&halt, None);
        self.0.record(key::STATUS, halt.status.as_str()).record(key::REASON, reason);
        if halt.status == Status::Failed || halt == Halt::stuck() {
            fail(&self.0, reason.unwrap_or(OTHER));
        }
        ended
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        context::end(&self.0);
    }
}
