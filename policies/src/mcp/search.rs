//! Which tools are too many to offer at once, and the search by which a model finds them.

use std::collections::{BTreeMap, BTreeSet};

use super::stem;
use crate::manifest::Manifest;

/// The most that the servers' tools take of each request, in bytes and in number.
const MAX_OFFERED_BYTES: usize = 32_000;
const MAX_OFFERED_TOOLS: usize = 64;
const NAME_WEIGHT: f64 = 3.0;
/// Words that agree in this many letters count as one, as "issue" and "issues" do.
const STEM_LETTERS: usize = 5;

/// The servers whose tools a model must search for, each with their number. The largest go first, until the rest fit.
pub fn searched_servers<'a>(
    tools: impl IntoIterator<Item = &'a Manifest>,
) -> BTreeMap<&'a str, usize> {
    let mut sizes = BTreeMap::<_, (usize, usize)>::new();
    for (server, tool) in tools.into_iter().filter_map(|it| Some((it.server()?, it))) {
        let (bytes, count) = sizes.entry(server).or_default();
        *bytes += tool.name.len() + tool.description.len() + tool.input_schema.to_string().len();
        *count += 1;
    }
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_by_key(|(_, size)| *size);
    let (mut bytes, mut count) = (0, 0);
    let left = sizes.into_iter().filter(|(_, size)| {
        (bytes, count) = (bytes + size.0, count + size.1);
        bytes > MAX_OFFERED_BYTES || count > MAX_OFFERED_TOOLS
    });
    left.map(|(server, size)| (server, size.1)).collect()
}

fn words(text: &str) -> BTreeSet<String> {
    let split = text.split(|it: char| !it.is_alphanumeric());
    let parts = split.map(|word| if word.is_ascii() { stem(word) } else { word.to_lowercase() });
    let shortened = |word: &str| match word.contains(|it: char| it.is_ascii_digit()) {
        true => word.to_owned(),
        false => word.strip_suffix('s').unwrap_or(word).chars().take(STEM_LETTERS).collect(),
    };
    parts
        .flat_map(|it| Vec::from_iter(it.split('_').map(shortened)))
        .filter(|it| !it.is_empty())
        .collect()
}

/// The tools that `query` names, or else those that share the rarest words with it, the best first.
pub fn best_matches<'a>(query: &str, tools: &[&'a Manifest]) -> Vec<&'a Manifest> {
    let is_named = |tool: &&Manifest| {
        query.split(|it: char| it.is_whitespace() || ",`".contains(it)).any(|it| it == tool.name)
    };
    let named = Vec::from_iter(tools.iter().copied().filter(is_named));
    if !named.is_empty() {
        return named;
    }
    let texts = Vec::from_iter(tools.iter().map(|it| (words(&it.name), words(&it.description))));
    let mut scores = vec![0.0; tools.len()];
    for word in words(query) {
        let weight = |(name, about): &(BTreeSet<_>, BTreeSet<_>)| {
            NAME_WEIGHT * f64::from(name.contains(&word)) + f64::from(about.contains(&word))
        };
        let holders = texts.iter().filter(|it| weight(it) > 0.0).count().max(1);
        let rarity = (1.0 + tools.len() as f64 / holders as f64).ln();
        scores.iter_mut().zip(&texts).for_each(|(score, text)| *score += rarity * weight(text));
    }
    let mut found = Vec::from_iter(scores.into_iter().zip(tools).filter(|it| it.0 > 0.0));
    found.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.name.len().cmp(&b.1.name.len())));
    found.into_iter().map(|it| *it.1).collect()
}
