//! The stored privacy classes, and the log of what was sent to models.

use std::path::Path;

use flyball_actors::journal::Transmission;
use flyball_policies::document::Fault;
use flyball_policies::privacy::{Class, Classed};

use crate::error::Error;
use crate::settings::paths;
use crate::supervisor::Supervisor;

impl Supervisor {
    /// Gives a folder or file a class in every job. One that is running is bound from its next call.
    ///
    /// `Standard` removes an earlier class. A stricter class from a folder above, or from a job,
    /// still wins.
    pub async fn set_class(
        &self,
        folder: impl AsRef<Path>,
        class: Class,
    ) -> Result<Classed, Error> {
        let path = paths::real(Path::new("."), folder.as_ref(), "")?;
        if path.to_str().is_none() {
            return Err(
                Fault::new("", format!("the name of {} is not UTF-8", path.display())).into()
            );
        } else if class != Class::Standard && !path.exists() {
            return Err(Fault::new("", format!("{} does not exist", path.display())).into());
        }
        let folder = Classed::new(path, class);
        self.journal().set_class(folder.clone()).await?;
        Ok(folder)
    }

    /// The folders that [`set_class`](Self::set_class) has given a class.
    pub async fn classes(&self) -> Result<Vec<Classed>, Error> {
        Ok(self.journal().classes().await?)
    }

    /// Every request to a model, of one job or of all, oldest first.
    pub async fn transmissions(&self, job: Option<&str>) -> Result<Vec<Transmission>, Error> {
        if let Some(id) = job {
            self.journal().job(id).await?.ok_or_else(|| Error::NoSuchJob(id.into()))?;
        }
        Ok(self.journal().transmissions(job).await?)
    }
}
