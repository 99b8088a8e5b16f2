//! The logs of builds. A fleet keeps the end of each, for the hosts that did not build it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::{Error, Images, Name, Reference, Result};

const MAX_SHARED_BYTES: usize = 1 << 20;

/// From the data directory.
fn relative(name: &Name, generation: Option<u32>) -> String {
    format!("logs/images/{name}/{}.log", generation.map_or("latest".to_owned(), |number| number.to_string()))
}

impl Images {
    /// The log of a generation's build or, with none named, of the latest build, even if it failed.
    pub fn log(&self, image: &Reference) -> Result<String> {
        let Reference { name, generation } = image;
        let is_building_here = |fleet: &&std::sync::Arc<rewarm_fleet::Fleet>| {
            generation.is_none() && fleet.held(&name.unit()).is_some()
        };
        let shared = self
            .host
            .fleet()
            .filter(|fleet| !is_building_here(fleet))
            .map(|fleet| fleet.wait(fleet.read(&relative(name, *generation))));
        let path = self.log_path(name, *generation);
        match shared
            .transpose()
            .map_err(rewarm_machine::Error::from)?
            .flatten()
            .map_or_else(|| fs::read(&path), Ok)
        {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.get(name)?.generation(*generation)?;
                Err(Error::NoLog(image.clone()))
            }
            Err(error) => Err(rewarm_machine::Error::file(&path)(error).into()),
        }
    }

    pub(crate) fn create_log(&self, name: &Name) -> Result<File> {
        let path = self.log_path(name, None);
        // The old file is also the previous generation's log, so it is unlinked, not emptied.
        _ = fs::remove_file(&path);
        let created = fs::create_dir_all(path.with_file_name("")).and_then(|()| File::create(&path));
        Ok(created.map_err(rewarm_machine::Error::file(&path))?)
    }

    /// Keeps the latest log, and as that of `generation` too if the build made one. No build fails for its log.
    pub(crate) async fn keep_log(&self, name: &Name, generation: Option<u32>) {
        let latest = self.log_path(name, None);
        generation.inspect(|_| _ = fs::hard_link(&latest, self.log_path(name, generation)));
        if let Some(fleet) = self.host.fleet()
            && let Ok(log) = tokio::fs::read(&latest).await
        {
            for kept in [None].into_iter().chain(generation.map(Some)) {
                _ = fleet
                    .write(&relative(name, kept), &log[log.len().saturating_sub(MAX_SHARED_BYTES)..], &[])
                    .await;
            }
        }
    }

    /// That of one generation, or all.
    pub(crate) fn remove_logs(&self, name: &Name, generation: Option<u32>) {
        let prefix =
            if generation.is_some() { relative(name, generation) } else { format!("logs/images/{name}/") };
        let path = self.host.data_dir().join(&prefix);
        _ = if generation.is_some() { fs::remove_file(path) } else { fs::remove_dir_all(path) };
        _ = self.host.fleet().map(|fleet| fleet.wait(fleet.remove(&prefix)));
    }

    fn log_path(&self, name: &Name, generation: Option<u32>) -> PathBuf {
        self.host.data_dir().join(relative(name, generation))
    }
}
