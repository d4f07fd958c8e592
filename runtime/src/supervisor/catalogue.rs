//! The Supervisor's methods that read and update the catalogue of models.

use std::path::Path;
use std::time::Duration;

use url::Url;

use super::Supervisor;
use crate::error::Error;
use crate::models::Catalogue;
use crate::net::causes::with_causes;
use crate::net::http::client_builder;
use crate::net::key::read_text;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);

impl Supervisor {
    /// The catalogue that this Supervisor's jobs take their models' limits and prices from.
    pub fn catalogue(&self) -> Result<Catalogue, Error> {
        Ok(self.planner().catalogue()?)
    }

    /// Makes the catalogue anew from `source`, which is a file or a URL such as [`Catalogue::SOURCE`]. It holds for
    /// the runs that start later.
    pub async fn update_catalogue(&self, source: &str) -> Result<Catalogue, Error> {
        let text = match Url::parse(source) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => download(url).await,
            _ => read_text(Path::new(source), Catalogue::MAX_BYTES)
                .map_err(|error| error.to_string()),
        };
        let saved = text.and_then(|text| Catalogue::save(&text, self.planner().folder()));
        saved.map_err(|why| {
            Error::Unfit(format!(
                "the catalogue stays as it was, since {source} cannot be used: {why}"
            ))
        })
    }
}

async fn download(url: Url) -> Result<String, String> {
    let failed = |error: reqwest::Error| with_causes(&error.without_url());
    let client = client_builder(&url).timeout(DOWNLOAD_TIMEOUT).build().map_err(failed)?;
    let (mut response, mut bytes) = (client.get(url).send().await.map_err(failed)?, Vec::new());
    if !response.status().is_success() {
        return Err(format!("HTTP {}", response.status()));
    }
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        bytes.extend(chunk);
        if bytes.len() as u64 > Catalogue::MAX_BYTES {
            return Err("it is larger than 32 MiB".into());
        }
    }
    String::from_utf8(bytes).map_err(|error| error.to_string())
}
