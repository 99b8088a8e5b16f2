//! Which repositories a member may use, and so what they may start from.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rewarm_agent_runtime::to_the_end;
use rewarm_imagebuilder::{Reporter, Settings};
use rewarm_project::Source;
use rewarm_session::Right;

use super::{Call, lock};
use crate::api::{BuildRequest, Context, Name, Target, User};
use crate::{Code, Failure, base_image};

/// How long a forge's yes is believed.
const RIGHT_LIFE: Duration = Duration::from_mins(1);

/// By user and repository.
pub(super) type Rights = HashMap<(String, String), (Right, Instant)>;

/// Who let a member in.
#[derive(PartialEq)]
enum Voucher {
    /// The operator's list, or the repository's forge.
    Someone,
    /// Nobody has a say, so every member may use the images that an admin made of it.
    Nobody,
}

impl Call {
    /// Leases need to read a repository. Sessions push to it, so they need to write.
    pub(crate) async fn require_right(&self, source: &Source, needed: Right) -> Result<(), Failure> {
        match self.who.member() {
            Some(user) => self.voucher(user, source, needed).await.map(drop),
            None => Ok(()),
        }
    }

    /// For a list, from which a refusal only drops an entry.
    pub(crate) async fn has_right(&self, source: &Source, needed: Right) -> bool {
        self.require_right(source, needed).await.is_ok()
    }

    pub(crate) async fn require_image(&self, name: &Name, needed: Right) -> Result<(), Failure> {
        if self.who.is_admin {
            return Ok(());
        }
        self.require_right(&self.runtime.images().get(name)?.source, needed).await
    }

    /// What to restore for `target`, if the caller may.
    pub(crate) async fn permitted(
        &self,
        target: Target,
        context: &Context,
        report: &Reporter,
    ) -> Result<Target, Failure> {
        match &target {
            Target::Image(image) => {
                if let Some(request) = base_image::request_for(self, image).await? {
                    self.prepare(Target::Repository(request), context, report).await?;
                }
                self.require_image(&image.name, Right::Read).await?;
            }
            Target::Snapshot(id) | Target::Reboot(id) => self.require_snapshot(&id.to_string(), true).await?,
            Target::Repository(request) => self.require_repository(request, Right::Read).await?,
        }
        if !self.who.is_admin && context.allow.is_some() {
            self.prepare(target.clone(), context, report).await?;
        }
        Ok(target)
    }

    /// Builds what `target` needs. Others will use that too, so neither this caller's narrowed network nor their
    /// leaving has a say in it.
    async fn prepare(&self, target: Target, context: &Context, report: &Reporter) -> Result<(), Failure> {
        let settings = self.settings_for(&target, Context { allow: None, ..context.clone() }, report).await?;
        let (call, report) = (self.clone(), report.clone());
        to_the_end(async move {
            call.attend(async { Ok(call.runtime.images().find(target, &settings, &report).await.map(drop)?) })
                .await
        })
        .await
    }

    /// A member's request may lead to a build, whose image others then use. So it is only ever of the default
    /// branch, with the repository's own recipe.
    pub(crate) async fn require_repository(
        &self,
        request: &BuildRequest,
        needed: Right,
    ) -> Result<(), Failure> {
        let Some(user) = self.who.member() else { return Ok(()) };
        let BuildRequest { source, name, reference, recipe } = request;
        let Source::Url(url) = source else { return self.who.require_admin("name a path on the host") };
        if recipe.is_some() || url.to_ascii_lowercase().starts_with("file:") {
            return self.who.require_admin("name a path on the host");
        } else if name.is_some() || reference.is_some() || source.without_credentials() != *source {
            return self.who.require_admin("give an image's name, ref or credentials");
        }
        // A forge vouches for the last two parts of an address, and git would read more into the rest.
        let is_plain = url.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:@_~".contains(&byte));
        let is_vouched_for = self.voucher(user, source, needed).await? == Voucher::Someone && is_plain;
        if is_vouched_for || self.runtime.images().built_for(request)?.is_some() {
            return Ok(());
        }
        self.who.require_admin(&format!("build the first image of {source}, which is on no known forge"))
    }

    async fn voucher(&self, user: &User, source: &Source, needed: Right) -> Result<Voucher, Failure> {
        let (config, key) = (self.config(None)?, (user.to_string(), Settings::repository_key(source)));
        let refuse = |why: String| {
            Err(Failure::new(Code::Forbidden, format!("{user} may not use this repository: {why}")))
        };
        if let Some(users) = config.repositories.get(&key.1).and_then(|entry| entry.users.as_ref()) {
            if users.iter().any(|listed| *listed == key.0 || listed == "*") {
                return Ok(Voucher::Someone);
            }
            return refuse("they are not among its `users` in config.toml".to_owned());
        }
        let known = lock(&self.access.rights).get(&key).copied();
        if known.is_some_and(|(right, time)| right >= needed && time.elapsed() < RIGHT_LIFE) {
            return Ok(Voucher::Someone);
        }
        match self.sessions.right(user, source, &config.for_sessions()).await? {
            None => Ok(Voucher::Nobody),
            Some((right, _)) if right >= needed => {
                let mut rights = lock(&self.access.rights);
                rights.retain(|_, (_, time)| time.elapsed() < RIGHT_LIFE);
                rights.insert(key, (right, Instant::now()));
                Ok(Voucher::Someone)
            }
            Some((_, forge)) => {
                let verb = if needed == Right::Write { "push to" } else { "read" };
                refuse(format!(
                    "it takes an account that can {verb} it, signed in with `rewarm login {forge}`"
                ))
            }
        }
    }
}
