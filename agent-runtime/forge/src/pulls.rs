//! Pull requests, and the files that go with them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use rewarm_types::session::PullRequest;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::requests::MAX_PAGES;
use crate::{Account, Error, Kind, Project, Result, text};

/// Gitea takes a pull request whose title starts with this for a draft. On GitHub it stands in where a plan has no drafts.
const DRAFT_PREFIX: &str = "WIP: ";

/// GitHub's REST API cannot end a draft.
const MARK_READY: &str = "mutation($id: ID!) { markPullRequestReadyForReview(input: { pullRequestId: $id }) { pullRequest { isDraft } } }";

/// Comments go out under people's names, and must not come back as their prompts.
const MARK: &str = "\n<!-- rewarm -->";

/// Whether [`Account::comment`] wrote this.
pub fn is_own_comment(body: &str) -> bool {
    body.trim_end().ends_with(MARK)
}

/// What a pull request asks for.
#[derive(Clone, Copy, Debug)]
pub struct Proposal<'a> {
    /// The branch with the work.
    pub head: &'a str,
    /// The branch that it is for.
    pub base: &'a str,
    /// Its title.
    pub title: &'a str,
    /// Its text, in Markdown.
    pub body: &'a str,
    /// Whether the work is unfinished.
    pub is_draft: bool,
}

#[derive(Deserialize)]
struct Listed {
    number: u64,
    html_url: String,
    user: Value,
}

impl Account {
    /// Opens a pull request, or finds the open one that has this branch. Returns whether it is new, too.
    pub async fn propose(&self, project: &Project, proposal: Proposal<'_>) -> Result<(PullRequest, bool)> {
        match self.open(project, proposal).await {
            Err(error @ Error::Refused { status: 409 | 422, .. }) => {
                Ok((self.find(project, proposal.head).await?.ok_or(error)?, false))
            }
            opened => Ok((opened?.into(), true)),
        }
    }

    async fn open(&self, project: &Project, proposal: Proposal<'_>) -> Result<Listed> {
        let Proposal { head, base, title, body, is_draft } = proposal;
        let post = |fields: &Value| self.forge.send(self.within(project, Method::POST, "pulls").json(fields));
        let mut fields = json!({ "head": head, "base": base, "title": title, "body": body });
        if is_draft && self.forge.kind == Kind::GitHub {
            let mut draft = fields.clone();
            draft["draft"] = true.into();
            match post(&draft).await {
                Err(Error::Refused { status: 422, said, .. }) if said.contains("Draft pull requests") => {}
                opened => return opened,
            }
        }
        if is_draft {
            fields["title"] = format!("{DRAFT_PREFIX}{title}").into();
        }
        post(&fields).await
    }

    async fn find(&self, project: &Project, branch: &str) -> Result<Option<PullRequest>> {
        let mut request = self.within(project, Method::GET, "pulls").query(&[("state", "open")]);
        // Gitea cannot list by branch, so its open pull requests are searched, the newest first.
        if self.forge.kind == Kind::GitHub {
            let present_owner = self.repository(project).await?.project.owner;
            request = request.query(&[("head", format!("{present_owner}:{branch}"))]);
        }
        // Anyone's fork can have a branch of this name.
        let is_ours = |pull: &&Value| {
            pull["head"]["ref"] == branch && pull["head"]["repo"]["id"] == pull["base"]["repo"]["id"]
        };
        for number in 1..=MAX_PAGES {
            let page = self.forge.page("", &request, number).await?;
            if let Some(found) = page.items.iter().find(is_ours) {
                return Ok(Listed::deserialize(found).ok().map(PullRequest::from));
            } else if page.items.is_empty() {
                break;
            }
        }
        Ok(None)
    }

    /// A pull request's present text, which people may have edited.
    pub async fn text_of(&self, project: &Project, number: u64) -> Result<String> {
        Ok(text(&self.pull(project, number).await?["body"]).to_owned())
    }

    /// Gives a pull request the text of `proposal`. If it `was_draft` by an earlier proposal and this one is finished, it
    /// becomes ready for review. The rest of its title stays, and so does a draft that a person made of it.
    pub async fn revise(
        &self,
        project: &Project,
        number: u64,
        proposal: Proposal<'_>,
        was_draft: bool,
    ) -> Result<()> {
        if proposal.is_draft || !was_draft {
            return self.describe(project, number, proposal.body).await;
        }
        let pull = self.pull(project, number).await?;
        let mut changes = json!({ "body": proposal.body });
        if let Some(title) = text(&pull["title"]).strip_prefix(DRAFT_PREFIX) {
            changes["title"] = title.into();
        }
        let request = self.within(project, Method::PATCH, &format!("pulls/{number}"));
        self.forge.send::<Value>(request.json(&changes)).await?;
        if self.forge.kind == Kind::GitHub && pull["draft"] == true {
            self.forge.mutate(self.graphql(MARK_READY, json!({ "id": pull["node_id"] }))).await?;
        }
        Ok(())
    }

    pub(crate) async fn pull(&self, project: &Project, number: u64) -> Result<Value> {
        self.forge.send(self.within(project, Method::GET, &format!("pulls/{number}"))).await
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
            // A form cannot be sent again after a redirect, so it goes to the repository's present name.
            let project = &self.repository(project).await?.project;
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
}

impl From<Listed> for PullRequest {
    fn from(Listed { number, html_url, user }: Listed) -> Self {
        Self { number, url: html_url, author: user["login"].as_str().unwrap_or_default().to_owned() }
    }
}
