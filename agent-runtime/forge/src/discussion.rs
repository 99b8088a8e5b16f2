//! What people have written on an issue or a pull request, and which of them are outsiders.

use reqwest::Method;
use serde_json::Value;

use crate::{Account, Error, Kind, Project, RepositoryInfo, Result, text, visible};

/// What one person wrote.
#[derive(Clone, Debug)]
pub struct Remark {
    /// Their account's name.
    pub author: String,
    /// Whether the repository is public and they have no part in it, so that they could be anyone.
    pub is_by_outsider: bool,
    /// When, as the forge writes it.
    pub time: String,
    /// What a reader of the page can see of it.
    pub text: String,
}

/// An issue or a pull request.
#[derive(Clone, Debug)]
pub struct Discussion {
    /// Which of the two.
    pub is_pull_request: bool,
    /// `open` or `closed`.
    pub state: String,
    /// It is by the author of `opening`.
    pub title: String,
    /// Its description.
    pub opening: Remark,
    /// Oldest first.
    pub comments: Vec<Remark>,
}

/// The submitted reviews of a pull request.
#[derive(Clone, Debug)]
pub struct Reviews {
    /// What each said of the whole, oldest first.
    pub reviews: Vec<Review>,
    /// What they said of its lines.
    pub threads: Vec<Thread>,
}

/// What a reviewer said of a whole pull request.
#[derive(Clone, Debug)]
pub struct Review {
    /// In the forge's own word, such as `APPROVED`.
    pub state: String,
    /// The words, which may be none.
    pub remark: Remark,
}

/// The comments on one line.
#[derive(Clone, Debug)]
pub struct Thread {
    /// The file.
    pub path: String,
    /// The part of the patch that ends with the line.
    pub diff_hunk: String,
    /// Whether someone has marked it as resolved. GitHub's REST API does not tell.
    pub is_resolved: bool,
    /// Oldest first.
    pub remarks: Vec<Remark>,
    /// What its comments have in common.
    key: String,
}

/// Who has a part in a repository.
enum Insiders {
    /// It is private, so whoever wrote there was let in.
    Everyone,
    /// GitHub says it of each comment's author.
    ByAssociation,
    /// The ids of the accounts that Gitea would assign an issue to.
    Assignees(Vec<Value>),
}

impl Insiders {
    fn remark(&self, written: &Value) -> Remark {
        let user = &written["user"];
        let is_insider = match self {
            Self::Everyone => true,
            // A bot can write only where an owner has installed it.
            Self::ByAssociation => {
                user["type"] == "Bot"
                    || ["OWNER", "MEMBER", "COLLABORATOR"].contains(&text(&written["author_association"]))
            }
            Self::Assignees(ids) => ids.contains(&user["id"]),
        };
        Remark {
            author: user["login"].as_str().unwrap_or("a deleted account").to_owned(),
            is_by_outsider: !is_insider,
            time: text(written.get("created_at").unwrap_or(&written["submitted_at"])).to_owned(),
            text: visible(text(&written["body"])).trim().to_owned(),
        }
    }
}

impl Account {
    /// An issue or a pull request, with all its comments.
    pub async fn discussion(&self, project: &Project, number: u64) -> Result<Discussion> {
        let repository = self.repository(project).await?;
        let project = &repository.project;
        let get = |route: &str| self.within(project, Method::GET, &format!("issues/{number}{route}"));
        let issue: Value = self.forge.send(get("")).await?;
        // GitHub redirects to an issue that was transferred, and the token may reach further than the caller should.
        let own_ending = format!("/repos/{project}").to_lowercase();
        if issue["repository_url"].as_str().is_some_and(|url| !url.to_lowercase().ends_with(&own_ending)) {
            return Err(Error::Transferred { project: project.to_string(), number });
        }
        let insiders = self.insiders(&repository).await?;
        let comments = self.forge.list(get("/comments")).await?;
        Ok(Discussion {
            is_pull_request: issue["pull_request"].is_object(),
            state: text(&issue["state"]).to_owned(),
            title: visible(text(&issue["title"])),
            opening: insiders.remark(&issue),
            comments: comments.iter().map(|comment| insiders.remark(comment)).collect(),
        })
    }

    /// All reviews of a pull request, without any that the token's owner is still writing.
    pub async fn reviews(&self, project: &Project, number: u64) -> Result<Reviews> {
        let repository = self.repository(project).await?;
        let insiders = self.insiders(&repository).await?;
        let list = |route: &str| {
            self.forge.list(self.within(&repository.project, Method::GET, &format!("pulls/{number}/{route}")))
        };
        let mut reviews = list("reviews").await?;
        // Gitea lists a request for a review as one.
        reviews.retain(|review| review["state"] != "PENDING" && review["state"] != "REQUEST_REVIEW");
        let mut comments = Vec::new();
        if self.forge.kind == Kind::GitHub {
            comments = list("comments").await?;
            let is_submitted = |id: &Value| id.is_null() || reviews.iter().any(|review| review["id"] == *id);
            comments.retain(|comment| is_submitted(&comment["pull_request_review_id"]));
        } else {
            for review in reviews.iter().filter(|review| review["comments_count"] != 0) {
                comments.extend(list(&format!("reviews/{}/comments", review["id"])).await?);
            }
        }
        comments.sort_by_key(|comment| comment["id"].as_u64());
        let review = |review: &Value| Review {
            state: text(&review["state"]).to_owned(),
            remark: insiders.remark(review),
        };
        Ok(Reviews {
            reviews: reviews.iter().map(review).collect(),
            threads: self.threads(&comments, &insiders),
        })
    }

    fn threads(&self, comments: &[Value], insiders: &Insiders) -> Vec<Thread> {
        let mut threads: Vec<Thread> = Vec::new();
        for comment in comments {
            let key = match self.forge.kind {
                Kind::GitHub => {
                    comment["in_reply_to_id"].as_u64().or(comment["id"].as_u64()).unwrap_or(0).to_string()
                }
                Kind::Gitea => {
                    format!("{} {} {}", comment["path"], comment["position"], comment["original_position"])
                }
            };
            let remark = insiders.remark(comment);
            match threads.iter_mut().find(|thread| thread.key == key) {
                Some(thread) => thread.remarks.push(remark),
                None => threads.push(Thread {
                    path: text(&comment["path"]).to_owned(),
                    diff_hunk: text(&comment["diff_hunk"]).to_owned(),
                    is_resolved: comment["resolver"].is_object(),
                    remarks: vec![remark],
                    key,
                }),
            }
        }
        threads
    }

    async fn insiders(&self, repository: &RepositoryInfo) -> Result<Insiders> {
        Ok(match self.forge.kind {
            _ if repository.is_private => Insiders::Everyone,
            Kind::GitHub => Insiders::ByAssociation,
            Kind::Gitea => {
                let people =
                    self.forge.list(self.within(&repository.project, Method::GET, "assignees")).await?;
                Insiders::Assignees(people.iter().map(|person| person["id"].clone()).collect())
            }
        })
    }
}
