//! A model's prices, and the cost of a request.

use flyball_actors::record::conversation::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The usual surcharge for writing to a cache. Assuming none would let a job pass its cost limit.
const CACHE_WRITE_FACTOR: f64 = 1.25;

/// A model's prices, in dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Price {
    /// The price of input that is neither read from a cache nor written to one.
    pub input: f64,
    /// The price of output, including reasoning.
    pub output: f64,
    /// The price of input read from the provider's cache. It defaults to `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    /// The price of input written to the provider's cache. It defaults to 1.25 times `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

impl Price {
    /// Creates a price with the defaults for cached tokens.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: None, cache_write: None }
    }

    /// Returns the cost of `usage`, in dollars.
    pub fn cost(&self, usage: &Usage) -> f64 {
        let [input, output, read, write] = self.rates();
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let micros = usage.input_tokens.saturating_sub(cached) as f64 * input
            + usage.output_tokens as f64 * output
            + usage.cache_read_tokens as f64 * read
            + usage.cache_write_tokens as f64 * write;
        micros / 1e6
    }

    /// Returns the highest prices of input, however it is cached, and of output.
    fn highest(&self) -> (f64, f64) {
        let [input, output, read, write] = self.rates();
        (input.max(read).max(write), output)
    }

    /// Whether every possible count of tokens has a finite cost. JSON cannot store any other.
    pub(super) fn is_sound(&self) -> bool {
        self.rates().iter().all(|rate| (0.0..=1e9).contains(rate))
    }

    fn rates(&self) -> [f64; 4] {
        let write = self.cache_write.unwrap_or(self.input * CACHE_WRITE_FACTOR);
        [self.input, self.output, self.cache_read.unwrap_or(self.input), write]
    }
}

/// The prices of a request with more input than a threshold. They hold for all of its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PriceTier {
    /// The threshold, in tokens of input.
    pub above_tokens: u64,
    /// The prices above it.
    pub price: Price,
}

/// A model's prices at every size of request. The default is free.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tariff(Vec<PriceTier>);

impl Tariff {
    pub(crate) fn new(base: Option<Price>, tiers: &[PriceTier]) -> Self {
        let base = base.map(|price| PriceTier { above_tokens: 0, price });
        Self(base.into_iter().chain(tiers.iter().copied()).collect())
    }

    fn reached(&self, input_tokens: u64) -> impl Iterator<Item = &Price> {
        self.0.iter().filter(move |it| it.above_tokens < input_tokens.max(1)).map(|it| &it.price)
    }

    pub(crate) fn cost(&self, usage: &Usage) -> f64 {
        self.reached(usage.input_tokens).last().map_or(0.0, |price| price.cost(usage))
    }

    /// The highest prices of input and of output for a request of up to `input_tokens`.
    pub(crate) fn highest(&self, input_tokens: u64) -> (f64, f64) {
        self.reached(input_tokens)
            .map(Price::highest)
            .fold((0.0, 0.0), |a, b| (b.0.max(a.0), b.1.max(a.1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_tokens_count_once_at_their_own_price() {
        let mut usage = Usage::new(7_000_000, 1_000_000);
        (usage.cache_read_tokens, usage.cache_write_tokens) = (2_000_000, 4_000_000);
        let plain = Price::new(4.0, 20.0);
        assert_eq!(plain.cost(&usage), 4.0 + 8.0 + 20.0 + 20.0);
        let cached = Price { cache_read: Some(0.5), cache_write: Some(8.0), ..plain };
        assert_eq!(cached.cost(&usage), 4.0 + 1.0 + 32.0 + 20.0);
        assert_eq!(cached.highest(), (8.0, 20.0));
    }
}
