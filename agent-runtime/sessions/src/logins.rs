//! Users' tokens for forges.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::OptionFuture;
use rewarm_forge::{Account, App, Forge, Grant, Return};
use rewarm_images::Reporter;
use rewarm_machine::to_the_end;
use rewarm_records::Unit;
use rewarm_types::access::{Login, LoginInfo, Profile};
use rewarm_types::session::Author;
use rewarm_types::{Source, User};
use serde::{Deserialize, Serialize};

use crate::{Error, ForgeOptions, Options, Result, Sessions};

/// A token that would end during a push is renewed before it.
const RENEWAL_MARGIN: Duration = Duration::from_mins(5);

/// A row of `logins`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    user: User,
    forge: Forge,
    profile: Profile,
    token: String,
    #[serde(with = "humantime_serde")]
    expires: Option<SystemTime>,
    /// The app's id and a refresh token.
    renewal: Option<(String, String)>,
    /// Holds the app's secret, if renewing needs it.
    #[serde(default)]
    secret_file: Option<PathBuf>,
}

/// A token from a sign-in through a browser, which is nobody's here yet.
pub struct Redeemed(Stored);

impl Redeemed {
    /// Whose it is at the forge.
    pub fn profile(&self) -> &Profile {
        &self.0.profile
    }

    /// Acts as them.
    pub fn account(&self, http: reqwest::Client) -> Account {
        Account::new(self.0.forge.clone(), &self.0.token, http)
    }
}

impl Stored {
    fn new(user: User, forge: Forge, profile: Profile, client_id: Option<String>, grant: Grant) -> Self {
        let expires = grant.expires_in.map(|seconds| SystemTime::now() + Duration::from_secs(seconds.into()));
        Self {
            user,
            forge,
            profile,
            token: grant.access_token,
            expires,
            renewal: client_id.zip(grant.refresh_token),
            secret_file: None,
        }
    }
}

impl Sessions {
    /// Checks a token with its forge, and keeps it.
    pub async fn login(
        &self,
        Login { user, forge, token }: Login,
        options: &Options,
        report: &Reporter,
    ) -> Result<LoginInfo> {
        let http = self.http().await?;
        let (url, known, client_id) = resolve(&forge, options)?;
        let grant = match (token, &known, &client_id) {
            (Some(access_token), ..) => Grant { access_token, expires_in: None, refresh_token: None },
            (None, Some(forge), Some(client_id)) => {
                let code = forge.device_code(client_id, http).await?;
                report.note(format!("open {} and enter the code {}", code.verification_uri, code.user_code));
                forge.await_grant(client_id, &code, http).await?
            }
            _ => return Err(Error::Missing(format!("token for {url}; give it on standard input"))),
        };
        if !grant.access_token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid("a token is one word of ASCII".to_owned()));
        }
        let (forge, profile) = match known {
            Some(forge) => {
                (forge.clone(), Account::new(forge, &grant.access_token, http.clone()).profile().await?)
            }
            None => Account::discover(&url, &grant.access_token, http).await?,
        };
        self.save_login(&Stored::new(user.clone(), forge, profile.clone(), client_id, grant)).await?;
        Ok(LoginInfo { user, forge: url, profile })
    }

    /// Gets the token that a browser has come back with a code for.
    pub async fn redeem(&self, options: &ForgeOptions, given: Return<'_>) -> Result<Redeemed> {
        let forge = options.forge()?;
        let http = self.http().await?;
        let secret_file = options.client_secret_file.clone();
        let secret =
            OptionFuture::from(secret_file.as_deref().map(rewarm_network::load_secret)).await.transpose()?;
        let app = App { id: options.client_id.as_deref().unwrap_or_default(), secret: secret.as_deref() };
        let grant = forge.redeem(app, given, http).await?;
        let profile = Account::new(forge.clone(), &grant.access_token, http.clone()).profile().await?;
        Ok(Redeemed(Stored {
            secret_file,
            ..Stored::new(User::admin(), forge, profile, options.client_id.clone(), grant)
        }))
    }

    /// Makes it `user`'s.
    pub async fn keep_login(&self, user: User, Redeemed(login): Redeemed) -> Result<()> {
        self.save_login(&Stored { user, ..login }).await
    }

    /// Who is signed in with the account of this number, at the forge of this address. Of several, the first by name.
    pub async fn user_with(&self, forge: &str, account: u64) -> Result<Option<User>> {
        let logins: Vec<Stored> = self.records().logins_at(forge).await?;
        Ok(logins
            .into_iter()
            .find(|login| account != 0 && login.profile.id == account)
            .map(|login| login.user))
    }

    /// A user's accounts on forges.
    pub async fn logins_of(&self, user: &User) -> Result<Vec<LoginInfo>> {
        let logins: Vec<Stored> = self.records().logins_of(user).await?;
        let info =
            |Stored { user, forge, profile, .. }| LoginInfo { user, forge: forge.url().to_owned(), profile };
        Ok(logins.into_iter().map(info).collect())
    }

    /// Forgets a user's token.
    pub async fn logout(&self, user: &User, forge: &str, options: &Options) -> Result<()> {
        let (url, ..) = resolve(forge, options)?;
        if !self.records().remove_login(user, &url).await? {
            return Err(Error::Missing(format!("login of {user} to {url}")));
        }
        Ok(())
    }

    /// The forge that a repository is on, if that is GitHub, is configured, or has anyone signed in.
    pub async fn forge_of(&self, source: &Source, options: &Options) -> Result<Option<Forge>> {
        let Source::Url(url) = source else { return Ok(None) };
        let logins: Vec<Stored> = self.records().a_login_at_each_forge().await?;
        let mut forges = options.forges.values().map(|each| each.forge()).collect::<Result<Vec<_>, _>>()?;
        forges.extend(logins.into_iter().map(|login| login.forge));
        Ok(forges.into_iter().chain([Forge::github()]).find(|forge| forge.project(url).is_some()))
    }

    pub(crate) async fn author(&self, user: &User, source: &Source) -> Result<Option<Author>> {
        let login = self.login_for(user, source).await?;
        Ok(login.map(|Stored { profile, .. }| Author { name: profile.name, email: profile.email }))
    }

    /// The user's token for the repository's forge, renewed if it is about to end. `None` if they must sign in.
    pub async fn token(self: &Arc<Self>, user: &User, source: &Source) -> Result<Option<String>> {
        let is_fresh =
            |login: &Stored| login.expires.is_none_or(|end| end > SystemTime::now() + RENEWAL_MARGIN);
        match self.login_for(user, source).await? {
            Some(login) if !is_fresh(&login) => {}
            login => return Ok(login.map(|login| login.token)),
        }
        let sessions = Arc::clone(self);
        let user = user.clone();
        let source = source.clone();
        to_the_end(async move {
            let _renewing = sessions.renewing.lock().await;
            let _claim = sessions.runtime.fleet().wait_for(&Unit::Login(user.clone()), || {}).await?;
            let Some(login) = sessions.login_for(&user, &source).await? else { return Ok(None) };
            let Some((client_id, refresh_token)) = login.renewal.clone().filter(|_| !is_fresh(&login)) else {
                return Ok(Some(login.token));
            };
            let secret = OptionFuture::from(login.secret_file.as_deref().map(rewarm_network::load_secret))
                .await
                .transpose()?;
            let app = App { id: &client_id, secret: secret.as_deref() };
            let grant = match login.forge.renew(app, &refresh_token, sessions.http().await?).await {
                Err(rewarm_forge::Error::SignedOut { .. }) => return Ok(None),
                grant => grant?,
            };
            let login = Stored {
                secret_file: login.secret_file,
                ..Stored::new(user, login.forge, login.profile, Some(client_id), grant)
            };
            sessions.save_login(&login).await?;
            Ok(Some(login.token))
        })
        .await
    }

    async fn login_for(&self, user: &User, source: &Source) -> Result<Option<Stored>> {
        let Source::Url(url) = source else { return Ok(None) };
        let logins: Vec<Stored> = self.records().logins_of(user).await?;
        Ok(logins.into_iter().find(|login| login.forge.project(url).is_some()))
    }

    async fn save_login(&self, login: &Stored) -> Result<()> {
        Ok(self.records().save_login(&login.user, login.forge.url(), login).await?)
    }
}

/// The address that `name` stands for and, if they are known without asking it, the forge and its app.
fn resolve(name: &str, options: &Options) -> Result<(String, Option<Forge>, Option<String>)> {
    let github = Forge::github();
    let url = match options.forges.get(name) {
        Some(entry) => Forge::normal_url(&entry.url)?,
        None if name == "github" => github.url().to_owned(),
        None if name.contains(['.', ':']) => Forge::normal_url(name)?,
        None => {
            return Err(Error::Invalid(format!(
                "`{name}` is not under [forges] in config.toml; give the forge's URL"
            )));
        }
    };
    for entry in options.forges.values() {
        if entry.forge()?.url() == url {
            return Ok((url, Some(entry.forge()?), entry.client_id.clone()));
        }
    }
    let known = (url == github.url()).then_some(github);
    Ok((url, known, None))
}
