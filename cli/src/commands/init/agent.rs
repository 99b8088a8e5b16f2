//! Has a coding session repair a recipe. The session explores the project in a VM and answers with a recipe, and each
//! build is made here, so the model's word is never taken for it.

use anyhow::{Context as _, Result, bail};
use rewarm_api::{
    Accepted, BuildRequest, BuildTerms, Code, Failure, Name, NewPrompt, NewSession, Nothing, Prompt,
    SessionId, Subject, routes,
};
use rewarm_project::RecipeText;

use super::{FILE, read, save};
use crate::arguments::{Init, Who};
use crate::commands::{image, session};
use crate::daemon::Connection;
use crate::progress::say;
use crate::{context, identity};

const BRIEF: &str = include_str!("brief.md");
const BACKUP: &str = "rewarm.toml.before";

struct Repair<'a> {
    connection: &'a Connection,
    options: &'a Init,
    request: BuildRequest,
    /// That of the image that the session works in.
    name: Name,
    session: Option<SessionId>,
}

pub(super) async fn repair(connection: &Connection, options: &Init) -> Result<()> {
    connection.require_local("`init --agent`")?;
    let request = context::repository(connection.is_remote, ".", None)?.context("this folder")?;
    let name = format!("init-{}", std::process::id()).parse()?;
    let mut repair = Repair { connection, options, request, name, session: None };
    let result = repair.until_it_builds().await;
    if let Some(id) = repair.session {
        _ = connection.client.delete(&routes::REMOVE_SESSION.at(id), &Nothing {}).await;
    }
    _ = connection.client.delete(&routes::REMOVE_IMAGE.at(repair.name.clone()), &Nothing {}).await;
    result
}

impl Repair<'_> {
    async fn until_it_builds(&mut self) -> Result<()> {
        let first = read()?;
        for round in 0.. {
            let Some(failure) = self.build(self.request.clone()).await? else { break };
            say(&crate::output::printable(&failure.message));
            if round == self.options.rounds {
                bail!(Failure::new(
                    failure.code,
                    format!("{FILE} does not build after {round} repairs; it holds the last")
                ));
            }
            let answer = self.ask(&read()?, &failure).await?;
            // With no recipe in the answer, the same failure comes back with a reminder.
            if let Some(recipe) = recipe_in(&answer) {
                if read()? == first {
                    std::fs::write(BACKUP, &first).context(BACKUP)?;
                    say(&format!("the recipe as it was is in {BACKUP}"));
                }
                save(recipe)?;
            }
        }
        say(&format!("{FILE} builds"));
        Ok(())
    }

    /// Returns a failure that another recipe might not have.
    async fn build(&self, request: BuildRequest) -> Result<Option<Failure>> {
        match image::build(self.connection, request, BuildTerms::default())
            .await
            .map_err(anyhow::Error::downcast::<Failure>)
        {
            Ok(_) => Ok(None),
            Err(Ok(failure))
                if matches!(failure.code, Code::BuildFailed | Code::BadRecipe | Code::BaseUnavailable) =>
            {
                Ok(Some(failure))
            }
            Err(other) => Err(other.map_or_else(|error| error, Into::into)),
        }
    }

    async fn ask(&mut self, recipe: &str, failure: &Failure) -> Result<String> {
        let caller = self.connection.caller();
        let text = format!(
            "{}This recipe does not build:\n\n```toml\n{recipe}\n```\n\nThe build said:\n\n{failure}\n\n\
             End your answer with the whole corrected recipe, in one ```toml block.",
            if self.session.is_none() { BRIEF } else { "" }
        );
        let user = identity::user(Who { user: None })?;
        let model = self.options.model.clone();
        let prompt = Prompt { model, ..Prompt::new(user, text) };
        let next = NewPrompt { caller: caller.clone(), prompt };
        let accepted: Accepted = match self.session {
            Some(id) => self.connection.post(&routes::PROMPT.at(id), &next).await?,
            None => {
                self.build_workbench(recipe).await?;
                let subject = Subject::Image(self.name.clone().into());
                self.connection
                    .post(
                        &routes::CREATE_SESSION,
                        &NewSession { outline: subject.into(), shared: false, first: next },
                    )
                    .await?
            }
        };
        self.session = Some(accepted.session.id);
        match session::attend(self.connection, &caller, accepted).await? {
            (info, true) => Ok(info.message.unwrap_or_default()),
            (_, false) => {
                bail!(Failure::new(Code::BuildFailed, format!("the session ended without repairing {FILE}")))
            }
        }
    }

    /// The session gets the recipe's own system if that much builds, and otherwise the default one.
    async fn build_workbench(&self, recipe: &str) -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let own =
            RecipeText::new(recipe.as_bytes(), FILE.to_owned()).ok().map(|recipe| recipe.without_commands());
        let mut failure = None;
        for text in own.into_iter().chain([String::new()]) {
            std::fs::write(&file, text)?;
            let name = Some(self.name.clone());
            let recipe = Some(file.path().to_owned());
            failure = self.build(BuildRequest { name, recipe, ..self.request.clone() }).await?;
            if failure.is_none() {
                break;
            }
        }
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }
}

/// The last block of TOML.
fn recipe_in(answer: &str) -> Option<&str> {
    let (_, rest) = answer.rsplit_once("```toml\n")?;
    Some(&rest[..rest.find("\n```")? + 1])
}
