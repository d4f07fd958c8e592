//! Adds, lists, verifies, updates and removes artifacts, and changes the trusted sources.

use std::fmt;
use std::path::{Path, PathBuf};

use flyball_actors::os::Resolve;
use flyball_actors::record::Record;
use flyball_policies::document::{Fault, nearest};
use flyball_policies::provenance::{
    ArtifactKind, ArtifactStatus, Checksum, TrustedSource, is_artifact_name,
};
use jiff::Timestamp;
use url::Url;

use super::artifact::{Artifact, NewArtifact};
use super::checksum::{Checksums, blocking};
use super::download::{self, Progress};
use super::files::install;
use super::registry::Registry;
use crate::error::Error;

/// The artifacts of one state folder, from [`Supervisor::artifacts`](crate::Supervisor::artifacts).
#[derive(Clone)]
pub struct Artifacts(pub(crate) Registry);

fn refused(why: impl fmt::Display) -> Error {
    Fault::new("", why).into()
}

impl Artifacts {
    /// Lists every record, by kind and name.
    pub fn list(&self) -> Result<Vec<Artifact>, Error> {
        let kinds = ArtifactKind::ALL.iter().map(|kind| self.0.of_kind(*kind));
        Ok(kinds.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Finds the record with this id, or the only one with this name or this `KIND/NAME`.
    pub fn find(&self, wanted: &str) -> Result<Artifact, Error> {
        let all = self.list()?;
        if let Some(exact) = all.iter().find(|it| it.id == wanted) {
            return Ok(exact.clone());
        }
        let fits = |it: &&Artifact| it.name == wanted || it.id.split('@').next() == Some(wanted);
        match &all.iter().filter(fits).collect::<Vec<_>>()[..] {
            [only] => Ok((*only).clone()),
            [] => {
                let mut fault = Fault::new("", format!("there is no artifact `{wanted}`"));
                let known = all.iter().flat_map(|it| [it.id.as_str(), &it.name]);
                fault.suggestion = nearest(wanted, known).map(str::to_owned);
                Err(fault.into())
            }
            several => {
                let ids: Vec<_> = several.iter().map(|it| it.id.as_str()).collect();
                Err(refused(format!("`{wanted}` could be any of {}", ids.join(", "))))
            }
        }
    }

    /// Records a file. One that is already in the cache with that checksum is not downloaded again.
    ///
    /// A file with another checksum than expected is audited as critical, and nothing of it is kept.
    pub async fn add(
        &self,
        new: NewArtifact,
        progress: impl Fn(Progress) + Send + Sync,
    ) -> Result<Artifact, Error> {
        self.install(new, false, &progress).await
    }

    /// Replaces the file of that kind and name. If that fails, the earlier one stays.
    pub async fn update(
        &self,
        new: NewArtifact,
        progress: impl Fn(Progress) + Send + Sync,
    ) -> Result<Artifact, Error> {
        self.install(new, true, &progress).await
    }

    /// Reads an artifact's files again, and gives its record with the status that was found.
    pub async fn verify(&self, id: &str) -> Result<Artifact, Error> {
        let mut artifact = self.find(id)?;
        let mut status =
            if artifact.pin.is_some() { ArtifactStatus::Trusted } else { ArtifactStatus::Verified };
        for (path, expected) in artifact.files() {
            match checksum(&path).await? {
                Ok(found) if found == expected => {}
                Ok(found) => {
                    status = status.max(ArtifactStatus::Changed);
                    self.mismatch(&artifact.id, path.display(), expected, found).await?;
                }
                Err(_) => status = ArtifactStatus::Missing,
            }
        }
        // Reading may have taken long, and a record that was removed meanwhile must stay so.
        let is_current = self.0.get(&artifact.id)?.as_ref() == Some(&artifact);
        if std::mem::replace(&mut artifact.status, status) != status && is_current {
            self.0.put(&artifact)?;
        }
        Ok(artifact)
    }

    /// Forgets an artifact: withdraws a consent, or deletes a download. No other file is deleted.
    pub async fn remove(&self, id: &str) -> Result<Artifact, Error> {
        let artifact = self.find(id)?;
        self.0.audit(Record::ArtifactRemoved { id: artifact.id.clone() }).await?;
        self.0.remove(&artifact)?;
        Ok(artifact)
    }

    /// Lists the places that downloads may come from.
    pub fn sources(&self) -> Result<Vec<String>, Error> {
        Ok(self.0.sources()?.iter().map(TrustedSource::to_string).collect())
    }

    /// Lets downloads come from `source`, such as `https://example.com/models/`.
    pub async fn trust_source(&self, source: &str) -> Result<(), Error> {
        self.set_source(source, true).await
    }

    /// Removes `source` from the trusted sources.
    pub async fn distrust_source(&self, source: &str) -> Result<(), Error> {
        self.set_source(source, false).await
    }

    async fn set_source(&self, text: &str, trusted: bool) -> Result<(), Error> {
        let source: TrustedSource = text.parse().map_err(refused)?;
        if !self.0.sources()?.contains(&source) && !trusted {
            return Err(refused(format!("{source} is not among the trusted sources")));
        }
        self.0.audit(Record::SourceChanged { source: source.to_string(), trusted }).await?;
        self.0.set_source(source, trusted)
    }

    async fn install(
        &self,
        new: NewArtifact,
        replaces: bool,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Artifact, Error> {
        if !is_artifact_name(&new.name) {
            let rule = "must start with a letter or digit, and be at most 128 of those and `._-+`";
            return Err(Fault::new("name", rule).into());
        }
        let id = format!("{}/{}", new.kind, new.name);
        let earlier = self.0.get(&id)?;
        let may_keep = |found| match &earlier {
            Some(earlier) if !replaces && earlier.sha256 != Some(found) => Err(refused(format!(
                "{id} exists with another checksum; use `flyball artifacts update` to replace it"
            ))),
            _ => Ok(()),
        };
        if replaces && earlier.is_none() {
            return Err(refused(format!("there is no artifact `{id}`")));
        }
        let (source, path, sha256) = if new.source.contains("://") {
            let url = Url::parse(&new.source).map_err(|error| Fault::new("source", error))?;
            let unchecked =
                || Fault::new("sha256", "a download needs the checksum that it must have");
            let expected = new.sha256.ok_or_else(unchecked)?;
            may_keep(expected)?;
            (
                download::shown(&url),
                self.fetch(&id, &new, &url, expected, progress).await?,
                expected,
            )
        } else {
            let unreadable = |error| refused(format!("cannot read {}: {error}", new.source));
            let path = Path::new(&new.source).resolved().map_err(unreadable)?;
            let found = checksum(&path).await?.map_err(unreadable)?;
            self.require(&id, path.display(), new.sha256.unwrap_or(found), found).await?;
            may_keep(found)?;
            (path.display().to_string(), path, found)
        };
        let same = earlier.filter(|it| it.sha256 == Some(sha256));
        let mut metadata = same.as_ref().map(|it| it.metadata.clone()).unwrap_or_default();
        metadata.extend(new.metadata);
        let artifact = Artifact {
            id: id.clone(),
            name: new.name,
            kind: new.kind,
            source: source.clone(),
            installed: same.as_ref().map_or_else(Timestamp::now, |it| it.installed),
            version: new.version.or(same.and_then(|it| it.version)),
            sha256: Some(sha256),
            path: Some(path),
            status: ArtifactStatus::Verified,
            consented: None,
            metadata,
            pin: None,
        };
        self.0.audit(Record::ArtifactInstalled { id, source, sha256 }).await?;
        self.0.put(&artifact)?;
        if artifact.path != Some(self.0.cached(artifact.kind, &artifact.name)) {
            self.0.evict(artifact.kind, &artifact.name)?;
        }
        Ok(artifact)
    }

    /// Ensures that the cache holds the file with the `expected` checksum, and gives its path.
    async fn fetch(
        &self,
        id: &str,
        new: &NewArtifact,
        url: &Url,
        expected: Checksum,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<PathBuf, Error> {
        let path = self.0.cached(new.kind, &new.name);
        let sources = self.0.sources()?;
        if sources.iter().any(|it| it.admits(url)) && checksum(&path).await?.ok() == Some(expected)
        {
            return Ok(path);
        }
        let response = download::open(&self.0, &sources, url).await?;
        let (draft, found) = download::receive(&self.0, response, new.max_bytes, progress).await?;
        self.require(id, download::shown(url), expected, found).await?;
        Ok(blocking(move || install(draft, &path).map(|()| path)).await??)
    }

    /// Fails, with a critical entry in the audit, unless `found` is what was `expected` of `source`.
    async fn require(
        &self,
        id: &str,
        source: impl fmt::Display,
        expected: Checksum,
        found: Checksum,
    ) -> Result<(), Error> {
        if found == expected {
            return Ok(());
        }
        self.mismatch(id, &source, expected, found).await?;
        Err(Error::Provenance(format!(
            "checksum mismatch: {source} has the SHA-256 {found}, and not {expected}"
        )))
    }

    async fn mismatch(
        &self,
        id: &str,
        source: impl fmt::Display,
        expected: Checksum,
        found: Checksum,
    ) -> Result<(), Error> {
        let (id, source) = (id.into(), source.to_string());
        let (expected, found) = (expected.into(), found.into());
        Ok(self.0.audit(Record::ChecksumMismatched { id, source, expected, found }).await?)
    }
}

async fn checksum(path: &Path) -> Result<std::io::Result<Checksum>, Error> {
    let path = path.to_owned();
    Ok(blocking(move || Checksums::default().of(&path)).await?)
}

impl fmt::Debug for Artifacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Artifacts").finish_non_exhaustive()
    }
}
