//! How much output a conversation asks of one model. It grows when a reply is cut off.

use super::context::ModelConfig;

pub(super) struct OutputRoom {
    limit: u64,
    /// The last limit that the provider took, and the most that may be tried.
    proven: u64,
    most: u64,
}

impl OutputRoom {
    pub(super) fn of(model: &ModelConfig) -> Self {
        Self { limit: model.output_limit, proven: model.safe_output, most: model.most_output }
    }

    /// The limit for a request that leaves `spare` tokens of the context beside the model's own limit.
    pub(super) fn limit(&self, model: &ModelConfig, spare: u64) -> u64 {
        self.limit.min(model.output_limit.saturating_add(spare))
    }

    /// Takes a reply that had the limit `used`. Returns whether it was cut off and the next may be longer.
    pub(super) fn replied(&mut self, used: u64, cut_off: bool) -> bool {
        self.proven = self.proven.max(used);
        // A budget or the context has lowered a limit that was not used whole, and would do so again.
        let grows = cut_off && used == self.limit && self.limit < self.most;
        if grows {
            self.limit = self.most.min(self.limit * 2);
        }
        grows
    }

    /// Takes the refusal, in the words `said`, of a request with the limit `used`. Returns whether that limit may
    /// be the cause, and is not tried again.
    pub(super) fn refused(&mut self, model: &ModelConfig, used: u64, said: &str) -> bool {
        let said = said.to_lowercase();
        let is_named = ["_tokens", "completion tokens", "output", "too large"]
            .iter()
            .any(|it| said.contains(it));
        let is_suspect = used > self.proven && (used > model.output_limit || is_named);
        if is_suspect {
            (self.limit, self.most) = (self.proven, self.proven);
        }
        is_suspect
    }
}
