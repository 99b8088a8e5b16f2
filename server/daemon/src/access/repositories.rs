//! Which repositories a member may use, and so what they may start from.

use std::time::Instant;

use rewarm_api::{BuildRequest, Code, Context, Name, SessionId, Target, User};
use rewarm_forge::Account;
use rewarm_images::Reporter;
use rewarm_machine::{blocking, lock, to_the_end};
use rewarm_sessions::Right;
use rewarm_types::Source;
use rewarm_types::session::BRANCH_PREFIX;

use super::Call;
use super::rules::{self, Use};
use crate::settings::config::Config;
use crate::{Error, Result, base_image};

const NAME_A_PATH: &str =
    "name a path on the host; give an image, a git URL, or your own working tree as `.` or `./FOLDER`";

/// Who let a member in.
#[derive(PartialEq)]
enum Voucher {
    /// The operator's list of `users`.
    Operator,
    /// The repository's forge, from which they could fetch it themselves.
    Forge,
    /// Nobody has a say, so every member may use the images that an admin made of it.
    Nobody,
}

/// Whether a forge is asked again after a recent refusal.
#[derive(Clone, Copy, PartialEq)]
enum Refusal {
    /// Someone wants this one repository, and may just have been given the right.
    AskAgain,
    /// An open page asks about many, every few seconds.
    Believe,
}

impl Call {
    /// Asks the table.
    pub(crate) fn may(&self, wanted: Use<'_>) -> Result<bool> {
        Ok(rules::allows(&*self.config()?, self.who.role(), wanted))
    }

    /// Leases need to read a repository. Sessions push to it, so they need to write.
    pub async fn require_right(&self, source: &Source, needed: Right) -> Result<()> {
        match self.who.member() {
            Some(user) => self.voucher(user, source, needed, Refusal::AskAgain).await.map(drop),
            None => Ok(()),
        }
    }

    /// Whether the caller has a right. A list uses this, since a refusal only drops an entry from it.
    pub async fn has_right(&self, source: &Source, needed: Right) -> bool {
        match self.who.member() {
            Some(user) => self.voucher(user, source, needed, Refusal::Believe).await.is_ok(),
            None => true,
        }
    }

    /// The name may be that of a first build, which has no image yet.
    pub(crate) async fn require_image(&self, name: &Name, needed: Right) -> Result<()> {
        if self.who.is_admin {
            return Ok(());
        }
        self.require_right(&self.runtime.images().request_of(name, None)?.source, needed).await
    }

    /// What to restore for `target`, if the caller may.
    pub async fn permitted(
        &self,
        mut target: Target,
        context: &Context,
        report: &Reporter,
    ) -> Result<Target> {
        match &mut target {
            Target::Image(image) => {
                if let Some(request) = base_image::request_for(self, image).await? {
                    self.prepare(Target::Repository(request), context, report).await?;
                }
                self.require_image(&image.name, Right::Read).await?;
            }
            Target::Snapshot(id) | Target::Reboot(id) => self.require_snapshot(*id, true).await?,
            Target::Repository(request) => self.require_repository(request, Right::Read).await?,
        }
        if !self.who.is_admin && context.allow.is_some() {
            self.prepare(target.clone(), context, report).await?;
        }
        Ok(target)
    }

    /// Builds what `target` needs. Others will use that too, so neither this caller's narrowed network nor their
    /// leaving has a say in it.
    async fn prepare(&self, target: Target, context: &Context, report: &Reporter) -> Result<()> {
        let settings = self.settings_for(&target, Context { allow: None, ..context.clone() }, report).await?;
        let call = self.clone();
        let report = report.clone();
        to_the_end(async move {
            call.attend(async { Ok(call.runtime.images().find(target, &settings, &report).await.map(drop)?) })
                .await
        })
        .await
    }

    /// A member's request may lead to a build, whose image others then use. So it is only ever of the default
    /// branch, with the repository's own recipe. Another spelling of an image's source is replaced with that.
    pub(crate) async fn require_repository(&self, request: &mut BuildRequest, needed: Right) -> Result<()> {
        let Some(user) = self.who.member() else { return Ok(()) };
        let BuildRequest { source, name, reference, recipe } = &*request;
        let Source::Url(url) = source else { return self.who.require_admin(NAME_A_PATH) };
        if recipe.is_some() || source.is_local() {
            return self.who.require_admin(NAME_A_PATH);
        } else if name.is_some() || reference.is_some() || source.without_credentials() != *source {
            return self.who.require_admin("give an image's name, ref or credentials");
        }
        // A forge vouches for the last two parts of an address, and git would read more into the rest.
        let is_plain = url.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:@_~".contains(&byte));
        let voucher = self.voucher(user, source, needed, Refusal::AskAgain).await?;
        let images = self.runtime.images();
        if images.built_for(request)?.is_some() {
            return Ok(());
        }
        let mut spellings =
            images.list().into_iter().map(|image| image.source).filter(|known| !known.is_local());
        if let Some(known) = spellings.find(|known| known.identity() == source.identity()) {
            request.source = known;
            if images.built_for(request)?.is_some() {
                return Ok(());
            }
        }
        let source = &request.source;
        if voucher == Voucher::Nobody || !is_plain {
            return self
                .who
                .require_admin(&format!("build the first image of {source}, which is on no known forge"));
        } else if !self.may(Use::FirstImage(source))? {
            return self.who.require_admin(&format!(
                "build the first image of {source}, which is not under [members] in config.toml"
            ));
        }
        Ok(())
    }

    /// Fails unless the caller may start a session of `image` from `reference`. The host's copy of a repository has
    /// more than a member may read: its owner's stash, and the branches of private sessions.
    pub(crate) async fn require_reference(
        &self,
        image: &Name,
        reference: &str,
        context: Context,
    ) -> Result<()> {
        let Some(user) = self.who.member() else { return Ok(()) };
        let source = self.runtime.images().get(image)?.source;
        let refusal = || {
            Error::new(
                Code::Forbidden,
                format!(
                    "{source} has no branch, tag or commit named {reference:?} that {user} may start from"
                ),
            )
        };
        let branch = reference.strip_prefix("refs/heads/").unwrap_or(reference);
        if let Some(session) = branch.strip_prefix(BRANCH_PREFIX).and_then(|id| id.parse::<SessionId>().ok())
            && self.sessions.show(session).await.is_ok()
        {
            return self.require_session(session, true).await.map_err(|_| refusal());
        }
        if self.may(Use::UnpublishedCommit)?
            || self.voucher(user, &source, Right::Write, Refusal::AskAgain).await? == Voucher::Forge
        {
            return Ok(());
        }
        let report = Reporter::new(drop);
        let request = BuildRequest {
            source: source.clone(),
            name: None,
            reference: Some(reference.to_owned()),
            recipe: None,
        };
        let settings = self.settings(context, &report).await?;
        let repository = match self.runtime.images().open_repository(&request, &settings, &report).await {
            Err(rewarm_images::Error::Project(rewarm_project::Error::UnknownReference { .. })) => {
                return Err(refusal());
            }
            repository => repository?,
        };
        let is_published = blocking(move || repository.is_published(BRANCH_PREFIX)).await;
        if is_published.map_err(rewarm_images::Error::from)? { Ok(()) } else { Err(refusal()) }
    }

    async fn voucher(
        &self,
        user: &User,
        source: &Source,
        needed: Right,
        refusal: Refusal,
    ) -> Result<Voucher> {
        let config = self.config()?;
        let is_listed = rules::listed_users(&config, source).is_some();
        let said =
            if is_listed { None } else { self.ask_forge(&config, user, source, needed, refusal).await? };
        let by_forge = said.as_ref().map(|(right, _)| *right >= needed);
        let is_allowed = rules::allows(&config, self.who.role(), Use::Repository { source, by_forge });
        let why = match said {
            Some(_) if is_allowed => return Ok(Voucher::Forge),
            None if is_allowed => return Ok(if is_listed { Voucher::Operator } else { Voucher::Nobody }),
            Some((_, forge)) => {
                let verb = if needed == Right::Write { "push to" } else { "read" };
                format!("it takes an account that can {verb} it, signed in with `rewarm login {forge}`")
            }
            None => "they are not among its `users` in config.toml".to_owned(),
        };
        Err(Error::new(Code::Forbidden, format!("{user} may not use this repository: {why}")))
    }

    /// What the repository's forge lets `user` do with it, and that forge's address. `None` if it is on no forge.
    async fn ask_forge(
        &self,
        config: &Config,
        user: &User,
        source: &Source,
        needed: Right,
        refusal: Refusal,
    ) -> Result<Option<(Right, String)>> {
        let Some(forge) = self.sessions.forge_of(source, &config.for_sessions()).await? else {
            return Ok(None);
        };
        let url = forge.url().to_owned();
        let Some((token, project)) =
            self.sessions.token(user, source).await?.zip(forge.project(&source.to_string()))
        else {
            return Ok(Some((Right::None, url)));
        };
        let question = (source.identity(), blake3::hash(token.as_bytes()));
        let (is_recent, known) = {
            let rights = lock(&self.access.rights);
            (rights.is_recent(&question, Instant::now()), rights.answer(&question, Instant::now()))
        };
        if is_recent && (known >= Some(needed) || refusal == Refusal::Believe) {
            return Ok(Some((known.unwrap_or(Right::None), url)));
        }
        let answer = Account::new(forge, &token, self.sessions.http().await?.clone()).right(&project).await;
        let right = match answer {
            Err(error) if !error.may_pass() => return Err(error.into()),
            answer => {
                lock(&self.access.rights).record(question, answer.as_ref().ok().copied(), Instant::now());
                answer.or_else(|error| known.filter(|known| *known >= needed).ok_or(error))?
            }
        };
        Ok(Some((right, url)))
    }
}
