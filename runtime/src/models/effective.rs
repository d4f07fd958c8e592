//! A model's settings as they hold for a run: the job's own values, and the catalogue's for the rest.

use serde_json::json;

use super::catalogue::Catalogue;
use super::provider::Provider;
use super::rules::{self, ReasoningOff, Rule};
use super::settings::{Effort, Knowledge, Locality, ModelSettings};

/// What a hosted model that the catalogue lacks is taken to have. Its provider's errors correct that.
const UNKNOWN_CONTEXT: u64 = 200_000;
const UNKNOWN_MOST_OUTPUT: u64 = 65_536;
/// The output that a first request asks for. OpenAI advises 25,000 tokens for a model that reasons, and a budget
/// must set all of it aside.
const USUAL_OUTPUT: u64 = 32_768;
const LEAST_THINKING: u64 = 1024;
/// A write to Anthropic's cache of one hour costs this many times the price of input.
const HOUR_CACHE_FACTOR: f64 = 2.0;

/// Which of a model's keys the job has left to Flyball.
#[derive(Clone, Copy)]
pub(crate) struct Unset {
    pub(crate) context: bool,
    pub(crate) output: bool,
}

impl ModelSettings {
    pub(crate) fn effective(&self, catalogue: &Catalogue, unset: Unset) -> Self {
        let is_hosted = !self.provider.is_self_hosted() && self.locality != Locality::Local;
        let (mut model, known) =
            (self.clone(), catalogue.find(self.provider, &self.name).filter(|_| is_hosted));
        let most_output = known.as_ref().map_or(UNKNOWN_MOST_OUTPUT, |it| it.max_output_tokens);
        if unset.context && is_hosted {
            model.context_tokens = known.as_ref().map_or(UNKNOWN_CONTEXT, |it| it.context_tokens);
        }
        if unset.output && is_hosted {
            let fitting = (model.context_tokens / 4).max(self.max_output_tokens);
            model.max_output_tokens = most_output.min(USUAL_OUTPUT).min(fitting);
        }
        model.knowledge = Knowledge {
            rules: rules::of(self.provider, &self.name, known.as_ref()),
            tiers: Vec::new(),
            most_output: if unset.output { most_output } else { model.output_limit() },
            retired: known
                .as_ref()
                .and_then(|it| it.retires)
                .filter(|day| *day <= jiff::Zoned::now().date()),
        };
        // In the body, the budget also counts for what a request must reserve.
        if let Some(budget) = model.thinking_budget().filter(|_| model.api() == Provider::Anthropic)
        {
            model.reasoning_effort = None;
            model
                .body
                .entry("thinking")
                .or_insert(json!({ "type": "enabled", "budget_tokens": budget }));
        }
        if let (None, Some(mut known)) = (self.price, known) {
            if self.body.get("cache_control").is_some_and(|it| it["ttl"] == "1h") {
                let prices =
                    known.tiers.iter_mut().map(|it| &mut it.price).chain([&mut known.price]);
                prices.for_each(|it| it.cache_write = Some(it.input * HOUR_CACHE_FACTOR));
            }
            (model.price, model.knowledge.tiers) = (Some(known.price), known.tiers);
        }
        model
    }

    pub(super) fn has(&self, rule: Rule) -> bool {
        self.knowledge.rules.contains(&rule)
    }

    pub(crate) fn max_tools(&self) -> Option<usize> {
        self.knowledge
            .rules
            .iter()
            .find_map(|it| if let Rule::MaxTools(most) = it { Some(*most) } else { None })
    }

    pub(super) fn reasoning_off(&self) -> ReasoningOff {
        let off = self
            .knowledge
            .rules
            .iter()
            .find_map(|it| if let Rule::ReasoningOff(how) = it { Some(*how) } else { None });
        off.unwrap_or(ReasoningOff::Usual)
    }

    /// The effort to ask for. A model that cannot stop reasoning gets the least that it takes.
    pub(super) fn effort(&self) -> Option<Effort> {
        Some(match (self.reasoning_effort?, self.reasoning_off()) {
            (Effort::None, ReasoningOff::Minimal) => Effort::Minimal,
            (Effort::None, ReasoningOff::Low) => Effort::Low,
            (Effort::None, ReasoningOff::Medium) => Effort::Medium,
            (effort, _) => effort,
        })
    }

    /// The tokens to think with, for a model that takes its effort so. At least half of the output is left.
    pub(super) fn thinking_budget(&self) -> Option<u64> {
        let wanted = match self.effort().filter(|_| self.has(Rule::ThinkingBudget))? {
            Effort::None => return None,
            Effort::Minimal => LEAST_THINKING,
            Effort::Low => 2048,
            Effort::Medium => 8192,
            _ => 16_384,
        };
        Some(wanted.min(self.output_limit() / 2).max(LEAST_THINKING))
    }
}
