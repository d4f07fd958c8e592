//! How much a request to a model can use at most, and how much output the limits leave it.

use crate::budget::{Amount, Limit};

/// The least output that a request is made for. OpenAI's Responses API refuses less than 16.
const MIN_OUTPUT_TOKENS: u64 = 32;

/// The worst case of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WorstCase {
    pub input_tokens: u64,
    /// The request's limit on output.
    pub output_tokens: u64,
    /// The output that the request sets aside for reasoning. A provider refuses a limit within it.
    pub reasoning_tokens: u64,
    /// The highest prices of input and of output, in dollars per million tokens.
    pub prices: (f64, f64),
    /// The output whose cost is reserved even if the limit on output is lower. It is for a model that may
    /// not know of a lowered limit.
    pub least_paid_output: u64,
}

impl WorstCase {
    pub fn amount(self) -> Amount {
        let output = self.output_tokens.max(self.least_paid_output);
        let micros = self.input_tokens as f64 * self.prices.0 + output as f64 * self.prices.1;
        Amount { tokens: self.input_tokens.saturating_add(self.output_tokens), usd: micros / 1e6 }
    }

    /// The smallest form in which the request would still be made.
    pub fn least(self) -> Amount {
        self.with_output(self.least_output()).amount()
    }

    fn least_output(self) -> u64 {
        self.output_tokens.min(self.reasoning_tokens.saturating_add(MIN_OUTPUT_TOKENS))
    }

    fn with_output(self, output_tokens: u64) -> Self {
        Self { output_tokens, ..self }
    }

    /// The request with as much output as fits `limits` beside what is `used`.
    pub fn lowered(self, limits: Amount, used: Amount) -> Result<Self, Limit> {
        (used + self.least()).within(limits)?;
        let fits = |output| (used + self.with_output(output).amount()).within(limits).is_ok();
        let (mut low, mut high) = (self.least_output(), self.output_tokens);
        while low < high {
            let middle = high - (high - low) / 2;
            (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
        }
        Ok(self.with_output(low))
    }

    /// Says what is `used` of the `limit` that refused this request, and what the request needed.
    pub fn shortfall(self, limit: Limit, limits: Amount, used: Amount) -> String {
        let [used, most, next] = [used, limits, self.amount()].map(|amount| match limit {
            Limit::Cost if amount.usd < 0.1 => format!("${:.4}", amount.usd),
            Limit::Cost => format!("${:.2}", amount.usd),
            _ => format!("{} tokens", amount.tokens),
        });
        format!("It has spent {used} of {most}, and the next request could have cost {next}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: WorstCase = WorstCase {
        input_tokens: 100,
        output_tokens: 1000,
        reasoning_tokens: 0,
        prices: (0.0, 1e3),
        least_paid_output: 0,
    };

    fn output(request: WorstCase, tokens: u64, usd: f64) -> Result<u64, Limit> {
        let used = Amount { tokens: 50, usd: 0.5 };
        request.lowered(Amount { tokens, usd }, used).map(|it| it.output_tokens)
    }

    #[test]
    fn output_is_lowered_to_what_the_nearer_limit_leaves() {
        assert_eq!(output(REQUEST, 0, 0.0), Ok(1000));
        assert_eq!(output(REQUEST, 500, 0.0), Ok(350));
        assert_eq!(output(REQUEST, 500, 0.75), Ok(250));
        assert_eq!(output(REQUEST, 181, 0.0), Err(Limit::Tokens));
        assert_eq!(output(REQUEST, 0, 0.53), Err(Limit::Cost));
    }

    #[test]
    fn output_is_not_lowered_into_the_part_for_reasoning() {
        let request = WorstCase { reasoning_tokens: 400, ..REQUEST };
        assert_eq!([600, 500].map(|it| output(request, it, 0.0)), [Ok(450), Err(Limit::Tokens)]);
    }

    #[test]
    fn a_limit_on_cost_does_not_rely_on_a_model_that_may_ignore_its_limit_on_output() {
        let request = WorstCase { least_paid_output: 1000, ..REQUEST };
        assert_eq!([1.5, 1.49].map(|usd| output(request, 0, usd)), [Ok(1000), Err(Limit::Cost)]);
    }
}
