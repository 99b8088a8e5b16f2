//! Pull requests, and the files that go with them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use rewarm_types::session::PullRequest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Account, Error, Kind, Project, Result};

/// Gitea cannot list by branch, so its open pull requests are searched, the newest first.
pub(crate) const MAX_PAGES: u32 = 40;

/// Comments go out under people's names, and must not come back as their prompts.
const MARK: &str = "\n<!-- rewarm -->";

/// Whether [`Account::comment`] wrote this.
pub fn is_own_comment(body: &str) -> bool {
    body.trim_end().ends_with(MARK)
}

/// What a pull request asks for.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Proposal<'a> {
    /// The branch with the work.
    pub head: &'a str,
    /// The branch that it is for.
    pub base: &'a str,
    /// Its title.
    pub title: &'a str,
    /// Its text, in Markdown.
    pub body: &'a str,
}

#[derive(Deserialize)]
struct Listed {
    number: u64,
    html_url: String,
    user: Value,
    head: Value,
}

impl Account {
    /// Opens a pull request, or finds the open one that has this branch. Returns whether it is new, too.
    pub async fn propose(&self, project: &Project, proposal: Proposal<'_>) -> Result<(PullRequest, bool)> {
        match self.forge.send::<Listed>(self.within(project, Method::POST, "pulls").json(&proposal)).await {
            Err(error @ Error::Refused { status: 409 | 422, .. }) => {
                Ok((self.find(project, proposal.head).await?.ok_or(error)?, false))
            }
            opened => Ok((opened?.into(), true)),
        }
    }

    async fn find(&self, project: &Project, branch: &str) -> Result<Option<PullRequest>> {
        let Project { owner, name } = project;
        for page in 1..=MAX_PAGES {
            let request = self.within(project, Method::GET, "pulls").query(&[("state", "open")]);
            let request = match self.forge.kind {
                Kind::GitHub => request.query(&[("head", format!("{owner}:{branch}"))]),
                Kind::Gitea => request.query(&[("limit", 50)]),
            };
            let listed: Vec<Listed> = self.forge.send(request.query(&[("page", page)])).await?;
            if listed.is_empty() {
                break;
            }
            // Anyone's fork can have a branch of this name.
            let is_ours = |each: &Listed| {
                let repository = each.head["repo"]["full_name"].as_str().unwrap_or_default();
                each.head["ref"] == branch && repository.eq_ignore_ascii_case(&format!("{owner}/{name}"))
            };
            if let Some(found) = listed.into_iter().find(is_ours) {
                return Ok(Some(found.into()));
            }
        }
        Ok(None)
    }

    /// Replaces a pull request's text.
    pub async fn describe(&self, project: &Project, number: u64, body: &str) -> Result<()> {
        let request = self.within(project, Method::PATCH, &format!("pulls/{number}"));
        self.forge.send::<Value>(request.json(&json!({ "body": body }))).await.map(drop)
    }

    /// Adds a comment to a pull request or an issue.
    pub async fn comment(&self, project: &Project, number: u64, body: &str) -> Result<()> {
        let request = self.within(project, Method::POST, &format!("issues/{number}/comments"));
        self.forge.send::<Value>(request.json(&json!({ "body": format!("{body}\n{MARK}") }))).await.map(drop)
    }

    /// Stores a file for a pull request, where those who can read that can see it, and returns its URL. `name`
    /// is safe in a URL and in a git reference.
    pub async fn attach(&self, project: &Project, number: u64, name: &str, bytes: Vec<u8>) -> Result<String> {
        let post = async |request: RequestBuilder, field: &str| {
            let answer: Value = self.forge.send(request).await?;
            Ok::<_, Error>(answer[field].as_str().unwrap_or_default().to_owned())
        };
        if self.forge.kind == Kind::Gitea {
            let form = Form::new().part("attachment", Part::bytes(bytes).file_name(name.to_owned()));
            let request = self.within(project, Method::POST, &format!("issues/{number}/assets"));
            return post(request.multipart(form), "browser_download_url").await;
        }
        // GitHub's API takes no attachment. The file becomes a commit of its own, which no branch or clone has.
        let git = |route: &str, body: Value| {
            post(self.within(project, Method::POST, &format!("git/{route}")).json(&body), "sha")
        };
        let blob =
            git("blobs", json!({ "content": BASE64_STANDARD.encode(bytes), "encoding": "base64" })).await?;
        let entry = json!({ "path": name, "mode": "100644", "type": "blob", "sha": blob });
        let tree = git("trees", json!({ "tree": [entry] })).await?;
        let commit =
            git("commits", json!({ "message": format!("Add {name}"), "tree": tree, "parents": [] })).await?;
        git("refs", json!({ "ref": format!("refs/rewarm/{number}/{commit}"), "sha": commit })).await?;
        Ok(format!("{}/{}/{}/blob/{commit}/{name}?raw=true", self.forge.url, project.owner, project.name))
    }

    pub(crate) fn within(
        &self,
        Project { owner, name }: &Project,
        method: Method,
        route: &str,
    ) -> RequestBuilder {
        self.request(method, &format!("repos/{owner}/{name}/{route}"))
    }
}

impl From<Listed> for PullRequest {
    fn from(Listed { number, html_url, user, .. }: Listed) -> Self {
        Self { number, url: html_url, author: user["login"].as_str().unwrap_or_default().to_owned() }
    }
}
