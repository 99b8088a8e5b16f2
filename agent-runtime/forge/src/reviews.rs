//! Reading a pull request: where it stands, what it changes, and what a review says of its lines.

use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::{Account, Kind, Project, Result};

const MAX_PATCH_BYTES: usize = 200 << 10;

/// A pull request as it is now.
#[derive(Clone, Debug)]
pub struct Standing {
    /// False once it is merged or closed.
    pub is_open: bool,
    /// Whether it was merged.
    pub is_merged: bool,
    /// The branch with its work, unless that is in a fork.
    pub branch: Option<String>,
}

/// A reviewer's words on one line.
#[derive(Clone, Debug, Deserialize)]
pub struct LineComment {
    /// The file.
    pub path: String,
    /// The part of the patch that ends with the line.
    pub diff_hunk: String,
    /// The words.
    pub body: String,
}

impl Standing {
    /// Reads a pull request as the API and webhooks both give it.
    pub fn of(pull: &Value) -> Self {
        let [head, base] = ["head", "base"].map(|end| pull[end]["repo"]["id"].as_u64());
        Self {
            is_open: pull["state"] == "open",
            is_merged: pull["merged"] == true,
            // Gitea names a branch that has been deleted only in `label`.
            branch: [&pull["head"]["ref"], &pull["head"]["label"]]
                .into_iter()
                .filter_map(Value::as_str)
                .find(|name| !name.starts_with("refs/pull/"))
                .filter(|_| head.is_some() && head == base)
                .map(str::to_owned),
        }
    }
}

impl Account {
    /// Where a pull request stands.
    pub async fn standing(&self, project: &Project, number: u64) -> Result<Standing> {
        let pull = self.forge.send(self.within(project, Method::GET, &format!("pulls/{number}"))).await?;
        Ok(Standing::of(&pull))
    }

    /// The first 200 KiB of a pull request's patch.
    pub async fn patch(&self, project: &Project, number: u64) -> Result<String> {
        let suffix = if self.forge.kind == Kind::Gitea { ".diff" } else { "" };
        let request = self.within(project, Method::GET, &format!("pulls/{number}{suffix}"));
        let mut response = self.forge.fetch(request, "application/vnd.github.diff").await?;
        let mut patch = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.forge.unreachable(&error))? {
            patch.extend(chunk);
            if patch.len() > MAX_PATCH_BYTES {
                patch.truncate(MAX_PATCH_BYTES);
                patch.extend(b"\n[The rest is left out.]");
                break;
            }
        }
        Ok(String::from_utf8_lossy(&patch).into_owned())
    }

    /// The comments of a review. Gitea's webhook has no id for it, so without one it is the latest by `reviewer`.
    pub async fn line_comments(
        &self,
        (project, number): (&Project, u64),
        mut review: Option<u64>,
        reviewer: u64,
    ) -> Result<Vec<LineComment>> {
        let get = |route: &str| self.within(project, Method::GET, &format!("pulls/{number}/reviews{route}"));
        if review.is_none() {
            for page in 1..=crate::pulls::MAX_PAGES {
                let reviews: Vec<Value> = self.forge.send(get("").query(&[("page", page)])).await?;
                let theirs = reviews
                    .iter()
                    .filter(|each| each["user"]["id"] == reviewer && each["state"] != "PENDING");
                review = review.max(theirs.filter_map(|each| each["id"].as_u64()).max());
                if reviews.is_empty() {
                    break;
                }
            }
        }
        let Some(review) = review else { return Ok(Vec::new()) };
        self.forge.send(get(&format!("/{review}/comments")).query(&[("per_page", 100)])).await
    }
}
