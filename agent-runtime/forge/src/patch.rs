//! What a pull request changes.

use reqwest::Method;

use crate::requests::MAX_PAGES;
use crate::{Account, Error, Kind, Project, Result, text};

const MAX_PATCH_BYTES: usize = 200 << 10;
/// GitHub lists no more of a pull request's files.
const MAX_LISTED_FILES: usize = 3000;

impl Account {
    /// The first 200 KiB of a pull request's patch. It ends with a note if there is more.
    pub async fn patch(&self, project: &Project, number: u64) -> Result<String> {
        let mut patch = match self.whole_patch(project, number).await {
            // GitHub makes no diff of over 300 files or 20,000 lines, nor one that takes it too long.
            Err(Error::Refused { status: 406 | 422, .. }) if self.forge.kind == Kind::GitHub => {
                self.patch_by_files(project, number).await?
            }
            patch => patch?,
        };
        if patch.len() > MAX_PATCH_BYTES {
            patch.truncate(patch.floor_char_boundary(MAX_PATCH_BYTES));
            patch += "\n[The rest is left out.]";
        }
        Ok(patch)
    }

    async fn whole_patch(&self, project: &Project, number: u64) -> Result<String> {
        let suffix = if self.forge.kind == Kind::Gitea { ".diff" } else { "" };
        let request = self.within(project, Method::GET, &format!("pulls/{number}{suffix}"));
        let mut response = self.forge.fetch(request, "application/vnd.github.diff").await?;
        let mut patch = Vec::new();
        while patch.len() <= MAX_PATCH_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.forge.unreachable(&error))?
        {
            patch.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&patch).into_owned())
    }

    async fn patch_by_files(&self, project: &Project, number: u64) -> Result<String> {
        let request = self.within(project, Method::GET, &format!("pulls/{number}/files"));
        let mut patch = String::new();
        let mut count = 0;
        for number in 1..=MAX_PAGES {
            let page = self.forge.page("", &request, number).await?;
            for file in &page.items {
                let path = text(&file["filename"]);
                let former_path = file["previous_filename"].as_str().unwrap_or(path);
                let changes = file["patch"].as_str().unwrap_or("[GitHub shows no patch of this file.]");
                patch += &format!("diff --git a/{former_path} b/{path}\n{changes}\n");
            }
            count += page.items.len();
            if !page.has_next || patch.len() > MAX_PATCH_BYTES {
                break;
            }
        }
        if count >= MAX_LISTED_FILES {
            patch += "[GitHub lists no more files than these.]";
        }
        Ok(patch)
    }
}
