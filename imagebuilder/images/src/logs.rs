//! The logs of builds. Each is a file on the host that built it, and the database has its end for all hosts.

use std::path::PathBuf;

use rewarm_machine::blocking;
use rewarm_types::{Name, Reference};
use tokio::fs;

use crate::{Error, Images, Result};

const MAX_KEPT_BYTES: usize = 1 << 20;

impl Images {
    /// The log of a generation's build or, with none named, of the latest build, even if it failed.
    pub async fn log(&self, image: &Reference) -> Result<String> {
        let Reference { name, generation } = image;
        let is_being_written = generation.is_none() && self.catalog.is_locked(name);
        let kept = self.records().build_log(name, *generation).await?;
        // This host's file may be that of an earlier build.
        let is_current =
            |file: &Vec<u8>| is_being_written || kept.as_ref().is_none_or(|end| file.ends_with(end));
        let file = fs::read(self.log_path(name, *generation)).await.ok().filter(is_current);
        let Some(bytes) = file.or(kept) else {
            self.get(name)?.generation(*generation)?;
            return Err(Error::NoLog(image.clone()));
        };
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Whether this host has the log of a generation, and so built it.
    pub async fn has_built(&self, name: &Name, generation: u32) -> bool {
        fs::try_exists(self.log_path(name, Some(generation))).await.unwrap_or(false)
    }

    pub(crate) async fn create_log(&self, name: &Name) -> Result<std::fs::File> {
        let path = self.log_path(name, None);
        // A build that is cut short leaves only the file, which must not be taken for that of an earlier build.
        _ = self.records().keep_build_log(name, None, Vec::new()).await;
        blocking(move || {
            // The old file is also the previous generation's log, so it is unlinked, not emptied.
            _ = std::fs::remove_file(&path);
            let created =
                std::fs::create_dir_all(path.with_file_name("")).and_then(|()| std::fs::File::create(&path));
            Ok(created.map_err(rewarm_machine::Error::file(&path))?)
        })
        .await
    }

    /// Keeps the latest log, and as that of `generation` too if the build made one. No build fails for its log.
    pub(crate) async fn keep_log(&self, name: &Name, generation: Option<u32>) {
        let latest = self.log_path(name, None);
        let Ok(log) = fs::read(&latest).await else { return };
        let end = &log[log.len().saturating_sub(MAX_KEPT_BYTES)..];
        _ = self.records().keep_build_log(name, None, end.to_vec()).await;
        if generation.is_some() {
            _ = fs::hard_link(&latest, self.log_path(name, generation)).await;
            _ = self.records().keep_build_log(name, generation, end.to_vec()).await;
        }
    }

    /// Removes that of one generation, or all.
    pub(crate) async fn remove_logs(&self, name: &Name, generation: Option<u32>) {
        let path = self.log_path(name, generation);
        _ = if generation.is_some() {
            fs::remove_file(path).await
        } else {
            fs::remove_dir_all(path.with_file_name("")).await
        };
        _ = self.records().remove_build_logs(name, generation).await;
    }

    fn log_path(&self, name: &Name, generation: Option<u32>) -> PathBuf {
        let file = generation.map_or("latest".to_owned(), |number| number.to_string());
        self.host.data_dir().join(format!("logs/images/{name}/{file}.log"))
    }
}
