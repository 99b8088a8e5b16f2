//! Reading a pull request: where it stands, and what a review says of its lines.

use reqwest::Method;
use serde_json::Value;

use crate::{Account, Project, Result, text};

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
#[derive(Clone, Debug)]
pub struct LineComment {
    /// The file.
    pub path: String,
    /// The part of the patch that ends with the line.
    pub diff_hunk: String,
    /// The words.
    pub body: String,
}

/// The line that a comment is on and the eight before it. The hunk of a new file has all of that file above the line.
pub fn last_lines_of_hunk(hunk: &str) -> &str {
    &hunk[hunk.rmatch_indices('\n').nth(8).map_or(0, |(at, _)| at + 1)..]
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
        Ok(Standing::of(&self.pull(project, number).await?))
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
            let reviews = self.forge.list(get("")).await?;
            let theirs =
                reviews.iter().filter(|each| each["user"]["id"] == reviewer && each["state"] != "PENDING");
            review = theirs.filter_map(|each| each["id"].as_u64()).max();
        }
        let Some(review) = review else { return Ok(Vec::new()) };
        let comments = self.forge.list(get(&format!("/{review}/comments"))).await?;
        let read = |comment: &Value| LineComment {
            path: text(&comment["path"]).to_owned(),
            diff_hunk: text(&comment["diff_hunk"]).to_owned(),
            body: text(&comment["body"]).to_owned(),
        };
        Ok(comments.iter().map(read).collect())
    }
}
