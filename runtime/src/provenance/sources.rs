//! The list of trusted sources: a text file with one on each line.

use flyball_actors::record::Record;
use flyball_policies::document::Fault;
use flyball_policies::provenance::{DEFAULT_SOURCES, Source};

use super::Artifacts;
use super::registry::{at, unless_missing};
use crate::error::Error;

fn entry(line: &str) -> &str {
    line.split('#')
        .next()
        .unwrap_or_default()
        .trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

impl Artifacts {
    /// The places that downloads may come from.
    pub fn sources(&self) -> Result<Vec<String>, Error> {
        Ok(self.trusted_sources()?.iter().map(Source::to_string).collect())
    }

    /// Lets downloads come from `source`, such as `https://example.com/models/`.
    pub async fn trust_source(&self, source: &str) -> Result<(), Error> {
        self.set_source(source, true).await
    }

    /// Takes `source` off the list.
    pub async fn distrust_source(&self, source: &str) -> Result<(), Error> {
        self.set_source(source, false).await
    }

    async fn set_source(&self, text: &str, trusted: bool) -> Result<(), Error> {
        let source: Source = text.parse().map_err(|why| Fault::new("", why))?;
        let mut lines = self.source_lines()?;
        let listed = lines.len();
        lines.retain(|line| entry(line).parse() != Ok(source.clone()));
        if trusted {
            lines.push(source.to_string());
        } else if lines.len() == listed {
            return Err(Fault::new("", format!("{source} is not among the trusted sources")).into());
        }
        self.0.audit(Record::SourceChanged { source: source.to_string(), trusted }).await?;
        Ok(self.0.write(&self.0.sources_file(), (lines.join("\n") + "\n").as_bytes())?)
    }

    pub(super) fn trusted_sources(&self) -> Result<Vec<Source>, Error> {
        let lines = self.source_lines()?;
        let entries = (1..).zip(lines.iter().map(|line| entry(line))).filter(|it| !it.1.is_empty());
        let parsed = entries.map(|(line, text)| {
            text.parse().map_err(|why| {
                let mut fault = Box::new(Fault::new("", why));
                fault.line = Some(line);
                Error::Invalid { fault, file: Some(self.0.sources_file()) }
            })
        });
        parsed.collect()
    }

    fn source_lines(&self) -> Result<Vec<String>, Error> {
        let file = self.0.sources_file();
        let text = unless_missing(std::fs::read_to_string(&file)).map_err(at(&file))?;
        Ok(text.unwrap_or_else(|| DEFAULT_SOURCES.join("\n")).lines().map(str::to_owned).collect())
    }
}
