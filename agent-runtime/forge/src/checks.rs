//! What CI says of a commit.

use reqwest::Method;
use serde_json::Value;

use crate::{Account, Error, Kind, Project, Result, text};

const MAX_ANNOTATIONS: usize = 20;

/// One result of CI: a commit's status, or on GitHub a check run.
#[derive(Clone, Debug)]
pub struct Check {
    /// Such as `lint`.
    pub name: String,
    /// In the forge's own word, such as `success`, `timed_out` or `in_progress`.
    pub state: String,
    url: String,
    summary: String,
    run: Option<Run>,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    id: u64,
    /// Whether it is a job of GitHub Actions, which has the same id.
    is_job: bool,
}

impl Check {
    /// Reads a commit's status, as the API and webhooks both give it.
    pub fn of_status(status: &Value) -> Self {
        Self {
            name: text(&status["context"]).to_owned(),
            // Gitea's API has its own name for the field.
            state: text(status.get("state").unwrap_or(&status["status"])).to_owned(),
            url: text(&status["target_url"]).to_owned(),
            summary: text(&status["description"]).to_owned(),
            run: None,
        }
    }

    /// Reads a check run, as the API and webhooks both give it.
    pub fn of_run(run: &Value) -> Self {
        let output = ["title", "summary", "text"].into_iter().filter_map(|part| run["output"][part].as_str());
        Self {
            name: text(&run["name"]).to_owned(),
            state: run["conclusion"].as_str().unwrap_or(text(&run["status"])).to_owned(),
            url: text(&run["html_url"]).to_owned(),
            summary: output.collect::<Vec<_>>().join("\n"),
            run: run["id"].as_u64().map(|id| Run { id, is_job: run["app"]["slug"] == "github-actions" }),
        }
    }

    /// Whether it has ended badly. One that was cancelled has not.
    pub fn has_failed(&self) -> bool {
        ["failure", "error", "timed_out"].contains(&&*self.state)
    }

    /// What it says of itself. For a job of GitHub Actions that is little more than its name.
    pub fn summary(&self) -> String {
        let Self { name, state, url, summary, .. } = self;
        let lines = [format!("{name:.200}: {state}"), format!("{summary:.10000}"), format!("{url:.500}")];
        lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

impl Account {
    /// The latest result of each check of `commit`, which is a full object id.
    pub async fn checks(&self, project: &Project, commit: &str) -> Result<Vec<Check>> {
        let get = |route: &str| self.within(project, Method::GET, &format!("commits/{commit}/{route}"));
        let statuses = self.forge.list_at("/statuses", get("status")).await?;
        let runs = match self.forge.kind {
            Kind::GitHub => self.forge.list_at("/check_runs", get("check-runs")).await?,
            Kind::Gitea => Vec::new(),
        };
        Ok(runs.iter().map(Check::of_run).chain(statuses.iter().map(Check::of_status)).collect())
    }

    /// A check's summary, its annotations and the end of its log. A part that cannot be had is replaced with the reason,
    /// unless that is a rate limit.
    pub async fn report(&self, project: &Project, check: &Check) -> Result<String> {
        let mut report = check.summary();
        let Some(run) = check.run else { return Ok(report) };
        report += &section("Its annotations", self.annotations(project, run.id).await)?;
        if run.is_job {
            report += &section("The end of its log", self.end_of_log(project, run.id).await)?;
        }
        Ok(report)
    }

    async fn annotations(&self, project: &Project, run: u64) -> Result<String> {
        let request = self.within(project, Method::GET, &format!("check-runs/{run}/annotations"));
        let mut annotations = self.forge.list(request).await?;
        annotations.sort_by_key(|annotation| annotation["annotation_level"] != "failure");
        let describe = |annotation: &Value| {
            let path = text(&annotation["path"]);
            let line = &annotation["start_line"];
            let parts = ["annotation_level", "title", "message"].map(|part| text(&annotation[part]));
            let said: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            format!("{path:.200}:{line}: {:.500}", said.join(": "))
        };
        let mut lines: Vec<_> = annotations.iter().take(MAX_ANNOTATIONS).map(describe).collect();
        if annotations.len() > MAX_ANNOTATIONS {
            lines.push(format!("[{} more are left out.]", annotations.len() - MAX_ANNOTATIONS));
        }
        Ok(lines.join("\n"))
    }
}

fn section(heading: &str, content: Result<String>) -> Result<String> {
    match content {
        Ok(content) if content.is_empty() => Ok(content),
        Ok(content) => Ok(format!("\n\n{heading}:\n{content}")),
        Err(error @ Error::RateLimited { .. }) => Err(error),
        Err(error) => Ok(format!("\n\n{heading} cannot be read: {error}")),
    }
}
