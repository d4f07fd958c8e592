//! The keys whose default is more than a value, so that it matters whether a job has set them.

use std::time::Duration;

use flyball_actors::record::approval::ApprovalSettings;
use flyball_policies::budget::{Budget, PerTask};
use flyball_policies::retry::Retry;
use serde_json::Value;

use super::Settings;
use crate::models::{ModelSettings, Unset};

const TURNS: &str = "budget.max_turns";
const DURATION: &str = "budget.max_duration";
const CALLS: &str = "budget.max_total_tool_calls";
const IDLE: &str = "budget.idle_timeout";
const ATTEMPTS: &str = "retry.max_attempts";
const APPROVAL: &str = "approval.timeout";
/// How much longer the default `idle_timeout` is than a model's own `timeout`, which must come first.
const IDLE_MARGIN: Duration = Duration::from_mins(1);

/// The names and list places of `key`. `setup[0].command` is the same as `setup.0.command`.
pub(super) fn parts(key: &str) -> impl Iterator<Item = &str> {
    key.split(['.', '[']).map(|part| part.trim_end_matches(']'))
}

impl Settings {
    /// Those of the keys whose values equal their defaults.
    fn at_default(&self) -> impl Iterator<Item = String> {
        let (budget, usual) = (&self.budget, Budget::default());
        let keys = [
            (TURNS, budget.max_turns == usual.max_turns),
            (DURATION, budget.max_duration == usual.max_duration),
            (CALLS, budget.max_total_tool_calls == usual.max_total_tool_calls),
            (IDLE, budget.idle_timeout == usual.idle_timeout),
            (APPROVAL, self.approval.timeout == ApprovalSettings::default().timeout),
            (ATTEMPTS, self.retry.max_attempts == Retry::default().max_attempts),
        ];
        let models = self.models().flat_map(|(table, model)| {
            let usual = ModelSettings::default();
            let context = (model.context_tokens == usual.context_tokens)
                .then(|| format!("{table}.context_tokens"));
            let output = (model.max_output_tokens == usual.max_output_tokens)
                .then(|| format!("{table}.max_output_tokens"));
            context.into_iter().chain(output)
        });
        let keys = keys.into_iter().filter(|(_, is_same)| *is_same).map(|(key, _)| key.to_owned());
        keys.chain(models)
    }

    /// Remembers each of the keys that `document` sets to its default value. `document` is the value
    /// of the key `place`, or with an empty `place` a whole job.
    pub(crate) fn note_explicit(&mut self, place: &str, document: &Value) {
        let is_set = |key: &String| {
            let mut path = parts(key);
            let is_below = place.is_empty() || parts(place).all(|part| path.next() == Some(part));
            is_below
                && document.pointer(&String::from_iter(path.flat_map(|it| ["/", it]))).is_some()
        };
        let keys: Vec<_> = self.at_default().filter(is_set).collect();
        self.explicit.extend(keys);
    }

    fn is_unset(&self, key: &str) -> bool {
        !self.explicit.contains(key) && self.at_default().any(|it| it == key)
    }

    pub(crate) fn per_task(&self) -> PerTask {
        let [turns, duration, calls] = [TURNS, DURATION, CALLS].map(|key| self.is_unset(key));
        PerTask { turns, duration, calls }
    }

    /// The budget in force. Unless the job sets `idle_timeout`, that outlasts each model's `timeout`.
    pub(crate) fn effective_budget(&self) -> Budget {
        let mut budget = self.budget.clone();
        if self.is_unset(IDLE) {
            let silences = self.models().map(|(_, model)| model.longest_silence());
            let longest = silences.max().unwrap_or(ModelSettings::default().longest_silence());
            budget.idle_timeout = budget.idle_timeout.max(longest + IDLE_MARGIN);
        }
        budget
    }

    pub(crate) fn waits_for_person(&self) -> bool {
        self.is_unset(APPROVAL)
    }

    pub(crate) fn sets_attempts(&self) -> bool {
        !self.is_unset(ATTEMPTS)
    }

    /// The limits of the model in `table` that the job has not set.
    pub(crate) fn unset_limits(&self, table: &str) -> Unset {
        let [context, output] = ["context_tokens", "max_output_tokens"]
            .map(|key| self.is_unset(&format!("{table}.{key}")));
        Unset { context, output }
    }
}

#[cfg(test)]
mod tests {
    use flyball_policies::document;

    use super::*;

    #[test]
    fn a_key_that_is_set_to_its_default_value_stays_set_through_changes_and_storage() {
        let text = "budget.max_turns = 20\n[model]\n[[fallback]]\nmax_output_tokens = 8192";
        let settings = Settings::from_toml(text).unwrap();
        assert!(!settings.sets_attempts());
        let settings =
            settings.with(&["retry={ max_attempts = 7 }", "budget.max_duration=1h"]).unwrap();
        let stored: Settings = document::from_value(settings.to_value().unwrap()).unwrap();
        let PerTask { turns, duration, calls } = stored.per_task();
        assert_eq!([turns, duration, calls, stored.sets_attempts()], [false, false, true, true]);
        assert_eq!(
            ["model", "fallback[0]"].map(|it| stored.unset_limits(it).output),
            [true, false]
        );
    }

    #[test]
    fn the_default_idle_timeout_outlasts_each_models_timeout() {
        let idle =
            |text| Settings::from_toml(text).unwrap().effective_budget().idle_timeout.as_secs();
        assert_eq!(idle("[model]\n[[fallback]]\ntimeout = '30m'"), 31 * 60);
        assert_eq!(idle("budget.idle_timeout = '5m'\n[model]"), 5 * 60);
    }
}
