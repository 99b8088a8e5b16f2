//! The images and the session that a benchmark has in the daemon, and the runs of the tests.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Result;
use rewarm_api::{
    BuildRequest, BuildTerms, Code, Command, Context, Failure, Finished, ImageInfo, Name, Nothing, Run,
    SessionId, Target, Whole, routes,
};

use crate::daemon::Connection;
use crate::output::printable;
use crate::progress::say;

/// How much of the end of the tests' output is kept.
const MAX_OUTPUT_BYTES: usize = 4000;
/// The status of a command that its timeout has ended.
const TIMED_OUT: u8 = 124;

pub(super) struct Machines<'a> {
    pub(super) connection: &'a Connection,
    /// For builds and tests.
    context: Context,
    test_timeout: Duration,
    /// What [`Self::clean_up`] has to remove.
    images: RefCell<Vec<Name>>,
    session: Cell<Option<SessionId>>,
}

pub(super) struct TestResult {
    pub(super) has_passed: bool,
    /// The end of what the tests printed, or why they could not start.
    pub(super) output: String,
}

impl<'a> Machines<'a> {
    pub(super) fn new(connection: &'a Connection, context: Context, test_timeout: Duration) -> Self {
        Self { connection, context, test_timeout, images: RefCell::default(), session: Cell::default() }
    }

    /// Builds the image `name`, and then removes the earlier ones, whose disk from after `setup` this build may use.
    pub(super) async fn build(&self, name: &Name, request: BuildRequest) -> Result<ImageInfo> {
        self.images.borrow_mut().push(name.clone());
        let request = BuildRequest { name: Some(name.clone()), ..request };
        let build =
            rewarm_api::Build { context: self.context.clone(), request, terms: BuildTerms::default() };
        let built = self.connection.follow(&routes::BUILD, &build).await?;
        for earlier in self.images.replace(vec![name.clone()]).iter().filter(|earlier| *earlier != name) {
            self.remove_image(earlier).await;
        }
        Ok(built.image)
    }

    /// Runs the tests in a VM that is then thrown away. `request` names the commit, which is brought into the image.
    pub(super) async fn test(&self, request: BuildRequest, arguments: &[String]) -> Result<TestResult> {
        let run = Run {
            context: self.context.clone(),
            tree: None,
            target: Target::Repository(request),
            command: Command {
                argv: arguments.to_vec(),
                timeout: Some(self.test_timeout),
                ..Command::default()
            },
            test: true,
            cold: true,
            copy_in: Vec::new(),
        };
        let finished =
            self.connection.post(&routes::RUN_WHOLE, &Whole { request: run, stdin: String::new() }).await;
        match finished {
            Ok(Finished { outcome, stdout, stderr, .. }) => {
                let ending = if outcome.status == TIMED_OUT { "\nThe tests ran out of time." } else { "" };
                let output = format!("{}\n{}{ending}", end_of(&stderr), end_of(&stdout));
                Ok(TestResult { has_passed: outcome.status == 0, output: output.trim().to_owned() })
            }
            Err(error) if is_of_the_commit(&error) => {
                Ok(TestResult { has_passed: false, output: printable(&error.to_string()) })
            }
            Err(error) => Err(error),
        }
    }

    /// The id for the next session. It is chosen here, so that the session is removed whenever the work is interrupted.
    pub(super) fn next_session(&self) -> SessionId {
        let id = SessionId::random();
        self.session.set(Some(id));
        id
    }

    pub(super) async fn remove_session(&self) -> Result<()> {
        let Some(id) = self.session.get() else { return Ok(()) };
        let removed = self.connection.client.delete(&routes::REMOVE_SESSION.at(id), &Nothing {}).await;
        self.session.set(None);
        match removed {
            Err(failure) if failure.code != Code::UnknownSession => Err(failure.into()),
            _ => Ok(()),
        }
    }

    pub(super) async fn remove_image(&self, name: &Name) {
        let client = &self.connection.client;
        match client.delete(&routes::REMOVE_IMAGE.at(name.clone()), &Nothing {}).await {
            Err(failure) if failure.code == Code::UnknownImage => {
                // There may be no record of a failed build either.
                _ = client.delete(&routes::FORGET_FAILED_BUILD.at(name.clone()), &Nothing {}).await;
            }
            Err(failure) => say(&format!("warning: the image {name} is left: {failure}")),
            Ok(_) => {}
        }
    }

    pub(super) async fn clean_up(&self) {
        if let Err(error) = self.remove_session().await {
            say(&format!("warning: a session is left: {error}"));
        }
        for name in self.images.take() {
            self.remove_image(&name).await;
        }
    }
}

/// Whether a failure is that of the code or its recipe, and not that of this host.
pub(super) fn is_of_the_commit(error: &anyhow::Error) -> bool {
    let codes = [Code::BuildFailed, Code::BadRecipe, Code::BadRepository];
    error.downcast_ref::<Failure>().is_some_and(|failure| codes.contains(&failure.code))
}

fn end_of(output: &str) -> String {
    let output = console::strip_ansi_codes(output);
    printable(output[output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES))..].trim())
}
