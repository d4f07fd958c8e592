//! The limits and prices of known models. The data is a line for its date, and then one line for each model.
//!
//! This folder must not know how a request is made, and fetches nothing unless it is asked to.

mod litellm;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::price::{Price, PriceTier};
use super::provider::Provider;
use crate::net::key::read_text;

const BUILT_IN: &str = include_str!("models.jsonl");
/// The name of an updated catalogue in the state folder.
const FILE_NAME: &str = "models.jsonl";

/// What the catalogue says of one model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KnownModel {
    /// Who serves it. `openai` stands for `openai_responses` too.
    pub provider: Provider,
    /// The provider's name for it.
    pub name: String,
    /// The most tokens that a request may have.
    pub context_tokens: u64,
    /// The most tokens in one reply.
    pub max_output_tokens: u64,
    /// Its prices for a request below any tier.
    pub price: Price,
    /// Its prices for larger requests, in rising order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<PriceTier>,
    /// The day from which its provider no longer serves it, if that is announced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retires: Option<Date>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) traits: BTreeSet<Trait>,
}

/// A way in which a model differs from others of its provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Trait {
    /// It refuses the usual way to switch reasoning off.
    AlwaysReasons,
    /// Its reasoning is switched off with the type `between_tools`.
    BetweenTools,
    MinimalEffort,
    /// Its provider can hold its answer to a schema.
    Structured,
}

/// The models that Flyball knows by name.
#[derive(Clone, Debug)]
pub struct Catalogue {
    date: Date,
    lines: Cow<'static, str>,
}

#[derive(Default, Deserialize, Serialize)]
struct Head {
    date: Date,
}

impl Catalogue {
    /// Where the public catalogue is that this one is made from.
    pub const SOURCE: &str = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";
    /// The limit on the size of a source.
    pub(crate) const MAX_BYTES: u64 = 32 << 20;

    /// The catalogue of this release.
    pub fn built_in() -> Self {
        let head = BUILT_IN.lines().next().and_then(|it| serde_json::from_str::<Head>(it).ok());
        Self { date: head.unwrap_or_default().date, lines: BUILT_IN.into() }
    }

    /// The catalogue that was saved in the state `folder`, unless the built-in one is newer.
    pub(crate) fn of(folder: &Path) -> Result<Self, String> {
        let (file, built_in) = (folder.join(FILE_NAME), Self::built_in());
        let broken =
            |why: String| format!("cannot read {}: {why}; remove it, or update it", file.display());
        let lines = match read_text(&file, Self::MAX_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(built_in),
            read => read.map_err(|it| broken(it.to_string()))?,
        };
        let head = serde_json::from_str(lines.lines().next().unwrap_or_default());
        let Head { date } = head.map_err(|it| broken(it.to_string()))?;
        Ok(if date < built_in.date { built_in } else { Self { date, lines: lines.into() } })
    }

    /// Makes today's catalogue from `source`, which is in the format of [`SOURCE`](Self::SOURCE), and saves it in the
    /// state `folder`.
    pub(crate) fn save(source: &str, folder: &Path) -> Result<Self, String> {
        let date = jiff::Zoned::now().date();
        let mut lines = format!("{}\n", json!(Head { date }));
        for model in litellm::read(source)? {
            lines += &(serde_json::to_string(&model).map_err(|it| it.to_string())? + "\n");
        }
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(lines.as_bytes())?;
            draft.as_file().sync_all()?;
            io::Result::Ok(draft.persist(folder.join(FILE_NAME))?)
        };
        write().map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
        Ok(Self { date, lines: lines.into() })
    }

    /// The day on which the catalogue was made.
    pub fn date(&self) -> Date {
        self.date
    }

    /// Every model, by provider and name.
    pub fn models(&self) -> impl Iterator<Item = KnownModel> {
        self.lines.lines().skip(1).filter_map(|line| serde_json::from_str(line).ok())
    }

    /// The model that `provider` serves as `name`. A host or gateway that the catalogue does not list it for is
    /// taken to serve it as its maker does.
    pub fn find(&self, provider: Provider, name: &str) -> Option<KnownModel> {
        use Provider::{Anthropic, DeepSeek, Gemini, Mistral, Moonshot, OpenAi, XAi};
        let own = if provider == Provider::OpenAiResponses { OpenAi } else { provider };
        let bare = name.trim().rsplit('/').next().filter(|_| !provider.is_self_hosted())?;
        // OpenRouter writes Claude's versions with a dot.
        let names = [bare.to_owned(), bare.replace('.', "-")];
        let makers = [OpenAi, Anthropic, Gemini, Mistral, DeepSeek, XAi, Moonshot];
        let relays = matches!(
            own,
            OpenAi | Anthropic | Provider::OpenRouter | Provider::Azure | Provider::Vertex
        );
        let of_makers = makers
            .into_iter()
            .filter(|_| relays)
            .flat_map(|maker| names.iter().map(move |it| (maker, &it[..])));
        [(own, name.trim()), (own, bare)].into_iter().chain(of_makers).find_map(
            |(provider, name)| {
                // Only the one line is parsed, since each job's start asks.
                let wanted = format!("{{\"provider\":\"{provider}\",\"name\":{},", json!(name));
                let start = memchr::memmem::find(self.lines.as_bytes(), wanted.as_bytes())?;
                serde_json::from_str(self.lines[start..].lines().next()?).ok()
            },
        )
    }

    /// The model that `init` suggests for `provider`.
    pub fn suggestion(&self, provider: Provider) -> Option<&'static str> {
        let names: &[&str] = match provider {
            Provider::Anthropic => &["claude-sonnet-5-5"],
            Provider::OpenAiResponses => &["gpt-6.2-sol", "gpt-6.1-sol"],
            Provider::Gemini => &["gemini-flash-latest"],
            Provider::OpenRouter => &["anthropic/claude-sonnet-5.5"],
            Provider::Mistral => &["mistral-large-latest"],
            Provider::DeepSeek => &["deepseek-flash", "deepseek-v4-pro"],
            _ => &[],
        };
        names
            .iter()
            .copied()
            .find(|name| self.find(provider, name).is_some_and(|it| it.retires.is_none()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_line_is_a_model_that_is_found_by_its_name() {
        let catalogue = Catalogue::built_in();
        assert_eq!(catalogue.models().count(), BUILT_IN.lines().count() - 1);
        for model in catalogue.models().step_by(7) {
            assert_eq!(catalogue.find(model.provider, &model.name), Some(model));
        }
    }

    #[test]
    fn a_relay_serves_a_model_as_its_maker_does_and_a_server_of_ones_own_does_not() {
        let find = |provider, name| Catalogue::built_in().find(provider, name).map(|it| it.name);
        assert_eq!(
            find(Provider::OpenRouter, "anthropic/claude-sonnet-5.5").unwrap(),
            "claude-sonnet-5-5"
        );
        assert_eq!(
            find(Provider::Gemini, "models/gemini-flash-latest").unwrap(),
            "gemini-flash-latest"
        );
        assert_eq!(
            [find(Provider::Vllm, "deepseek-flash"), find(Provider::OpenAi, "gpt")],
            [None, None]
        );
    }
}
