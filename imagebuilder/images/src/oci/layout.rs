//! An OCI layout on disk.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use oci_client::annotations::ORG_OPENCONTAINERS_IMAGE_REF_NAME;
use oci_client::manifest::{ImageIndexEntry, OciImageIndex};
use rewarm_types::Source;

use super::{MAX_DOCUMENT_BYTES, Problem};

pub(super) struct Layout(PathBuf);

impl Layout {
    /// Reads `DIR:TAG`, and returns the digest that the tag has. A layout of one image needs no tag.
    pub(super) fn open(name: &str, project: &Source) -> Result<(Self, String), Problem> {
        let (folder, wanted) = name.split_once(':').map_or((name, None), |(folder, tag)| (folder, Some(tag)));
        let layout = Self(match project {
            Source::Path(project) => project.join(folder),
            Source::Url(_) if folder.starts_with('/') => folder.into(),
            Source::Url(_) => {
                return Err("a repository that has a URL must name a layout by its absolute path".into());
            }
        });
        let index = BufReader::new(open(&layout.0.join("index.json"))?).take(MAX_DOCUMENT_BYTES);
        let entries = serde_json::from_reader::<_, OciImageIndex>(index)?.manifests;
        let tag = |entry: &ImageIndexEntry| {
            entry.annotations.as_ref()?.get(ORG_OPENCONTAINERS_IMAGE_REF_NAME).cloned()
        };
        let is_wanted = |entry: &&ImageIndexEntry| match wanted {
            Some(wanted) => tag(entry).is_some_and(|tag| tag == wanted),
            None => entries.len() == 1,
        };
        let tags = || entries.iter().filter_map(tag).collect::<Vec<_>>().join(", ");
        let entry = entries
            .iter()
            .find(is_wanted)
            .ok_or_else(|| format!("name one of the layout's tags: {}", tags()))?;
        Ok((layout, entry.digest.clone()))
    }

    /// The caller checks its content.
    pub(super) fn blob(&self, digest: &str) -> Result<File, Problem> {
        let hex =
            digest.strip_prefix("sha256:").filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        open(
            &self
                .0
                .join("blobs/sha256")
                .join(hex.ok_or_else(|| format!("{digest:?} is not a SHA-256 digest"))?),
        )
    }
}

/// Opening a named pipe would wait for ever.
fn open(path: &Path) -> Result<File, Problem> {
    if path.exists() && !path.is_file() {
        return Err(format!("{} is not a file", path.display()).into());
    }
    File::open(path).map_err(|error| format!("{}: {error}", path.display()).into())
}
