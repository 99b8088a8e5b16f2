//! The sessions of one data directory: making them, prompting them and finding them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, Weak};
use std::time::SystemTime;

use rewarm_leases::Runtime;
use rewarm_machine::{Locks, to_the_end};
use rewarm_model::{Catalog, Model};
use rewarm_project::Upload;
use rewarm_records::{Records, Unit};
use rewarm_types::model::{ModelName, Usage};
use rewarm_types::session::{
    Accepted, Asked, Author, Budget, Entry, Event, MAX_PROMPT_BYTES, Origin, Outline, Prompt, Subject,
};
use rewarm_types::{SessionId, Source};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::driver::Session;
use crate::log::{Feeds, Log};
use crate::turn::Ticket;
use crate::{Environment, Error, Requester, Result, from_json};

const MAX_QUEUED_PROMPTS: usize = 100;

/// The name under which a session keeps the working tree that it started from.
pub(crate) const UPLOAD_ARTIFACT: &str = "working-tree.tar.zst";

/// What comes before a new session's first prompt.
#[derive(Default)]
pub(crate) struct First {
    /// They start with its creation.
    pub(crate) entries: Vec<Entry>,
    pub(crate) upload: Option<Arc<Upload>>,
}

/// A log can outlive its session for a moment, while an append finishes.
type Loaded = HashMap<SessionId, (Weak<Session>, Weak<Log>)>;

/// The sessions, logins, secrets and memories of one data directory.
pub struct Sessions {
    pub(crate) runtime: Arc<Runtime>,
    /// Each session that is working has a task here.
    pub(crate) tasks: TaskTracker,
    /// Ends those tasks, and leaves their turns for the next daemon.
    pub(crate) stopping: CancellationToken,
    loaded: std::sync::Mutex<Loaded>,
    /// By session, held while its log is read into memory.
    loading: Locks<SessionId>,
    pub(crate) feeds: Feeds,
    /// Held while a token is renewed, since that works only once.
    pub(crate) renewing: Mutex<()>,
    http: OnceCell<reqwest::Client>,
    pub(crate) catalog: Arc<Catalog>,
    spent: std::sync::Mutex<BTreeMap<ModelName, Spent>>,
}

/// What the requests to one model have taken since this process began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// Their tokens.
    pub usage: Usage,
    /// Their cost, where the model has prices.
    pub cost: f64,
}

impl Sessions {
    /// Turns run under `tasks` until `stopping`.
    pub fn new(runtime: Arc<Runtime>, tasks: TaskTracker, stopping: CancellationToken) -> Arc<Self> {
        let sessions = Arc::new(Self {
            runtime,
            tasks,
            stopping,
            loaded: std::sync::Mutex::default(),
            loading: Locks::default(),
            feeds: Feeds::default(),
            renewing: Mutex::default(),
            http: OnceCell::new(),
            catalog: Arc::default(),
            spent: std::sync::Mutex::default(),
        });
        tokio::spawn(
            sessions.stopping.clone().run_until_cancelled_owned(Arc::clone(&sessions).relay_changes()),
        );
        sessions
    }

    /// Starts a session.
    pub async fn create(
        self: &Arc<Self>,
        outline: Outline,
        prompt: Prompt,
        environment: Environment,
    ) -> Result<Accepted> {
        self.create_from(outline, None, prompt, environment).await
    }

    /// Starts a session, on a client's working tree if there is an `upload`. Its subject is then an image.
    pub async fn create_from(
        self: &Arc<Self>,
        outline: Outline,
        upload: Option<Arc<Upload>>,
        prompt: Prompt,
        environment: Environment,
    ) -> Result<Accepted> {
        let Outline { id, subject, reference, agent, untrusted } = outline;
        if let Some(id) = id
            && !matches!(self.show(id).await, Err(Error::Unknown(_)))
        {
            return Err(Error::Invalid(format!("the id {id} is taken")));
        }
        let (source, image, reference, recipe) = match subject {
            Subject::Repository { source, recipe } => (source, None, reference, recipe),
            Subject::Image(wanted) => {
                let image = self.runtime.images().get(&wanted.name)?;
                let reference = reference.or(image.generation(wanted.generation)?.reference.clone());
                (image.source, Some(wanted), reference, None)
            }
        };
        let origin = Origin {
            source: source.without_credentials(),
            image,
            reference,
            recipe,
            ancestors: Vec::new(),
            agent,
            untrusted,
            tree: upload.as_ref().map(|upload| upload.tree().clone()),
        };
        if origin.source != source {
            return Err(Error::Invalid(
                "a session keeps no credential from a URL; use `rewarm login` instead".to_owned(),
            ));
        }
        let session = self.insert(id.unwrap_or_else(SessionId::random)).await;
        let first = First { entries: vec![Entry::Created(origin)], upload };
        self.enqueue(session, first, prompt, Arc::new(environment)).await
    }

    /// Adds a prompt to a session's queue.
    pub async fn prompt(
        self: &Arc<Self>,
        id: SessionId,
        prompt: Prompt,
        environment: Environment,
    ) -> Result<Accepted> {
        let session = self.session(id).await?;
        let environment = Arc::new(environment);
        let earlier = prompt.cause.as_ref().and_then(|cause| session.log.state().causes.get(cause).copied());
        if let Some(prompt) = earlier {
            return Ok(Accepted { session: session.log.state().info(id), prompt });
        } else if session.log.state().pending.len() >= MAX_QUEUED_PROMPTS {
            return Err(Error::Invalid(format!(
                "{id} has {MAX_QUEUED_PROMPTS} prompts in its queue, the limit"
            )));
        }
        self.offer(&session, &environment).await?;
        self.enqueue(session, First::default(), prompt, environment).await
    }

    /// The [causes](Prompt::cause) of a session's prompts.
    pub async fn causes(&self, id: SessionId) -> Result<Vec<String>> {
        Ok(self.new_log(id).load(None).await?.state().causes.keys().cloned().collect())
    }

    /// What a session's first turn might spend.
    pub async fn first_budget(&self, id: SessionId) -> Result<Budget> {
        let log = self.new_log(id).load(None).await?;
        let state = log.state();
        Ok(state.first_prompt.map(|position| state.prompt(position).budget).unwrap_or_default())
    }

    /// Adds a prompt to the queue.
    pub(crate) async fn enqueue(
        self: &Arc<Self>,
        session: Arc<Session>,
        First { entries: first, upload }: First,
        Prompt { user, author, text, model, effort, steer, issue, budget, pictures, cause }: Prompt,
        environment: Arc<Environment>,
    ) -> Result<Accepted> {
        check_text(&text)?;
        let (origin, last) = match first.first() {
            Some(Entry::Created(origin)) => (origin.clone(), None),
            _ => {
                let state = session.log.state();
                (state.origin().clone(), state.last_prompt().map(|asked| (asked.model.clone(), asked.effort)))
            }
        };
        let (last_model, last_effort) = last.unwrap_or_default();
        if origin.agent.is_some() && (steer || effort.is_some()) {
            return Err(Error::Invalid(
                "an agent in the VM cannot be steered, and takes no effort".to_owned(),
            ));
        } else if origin.agent.is_some() && !pictures.is_empty() {
            return Err(Error::Invalid("an agent in the VM takes no pictures".to_owned()));
        }
        let (pictures, files): (Vec<_>, Vec<_>) = crate::pictures::decode(&pictures)?.into_iter().unzip();
        let is_admin = environment.requester.is_admin;
        let environment =
            Arc::new(environment.confined_to(Requester { user: user.clone(), is_admin }, &origin));
        let source = &origin.source;
        let defaults = &environment.options.sessions;
        let name = match &origin.agent {
            Some(_) if budget.cost.is_some() => {
                return Err(Error::Invalid(
                    "an agent's cost is not known here; limit its steps or time".to_owned(),
                ));
            }
            Some(agent) => environment.options.agent(agent).map(|_| None)?,
            None => Some(model.or(last_model.clone()).or(defaults.model.clone()).ok_or(Error::NoModel)?),
        };
        let (model, budget) = match &name {
            Some(name) => {
                (Some(self.model(name, &environment, &session.log).await?), budget.or(defaults.budget))
            }
            None => (None, budget.or(Budget { cost: None, ..defaults.budget })),
        };
        if budget.cost.is_some_and(|cost| cost.is_nan() || cost <= 0.0) {
            return Err(Error::Invalid("a budget for cost is more than zero".to_owned()));
        } else if let Some((name, model)) = name.as_ref().zip(model.as_ref())
            && budget.cost.is_some()
            && model.traits().cost(Default::default()).is_none()
        {
            return Err(Error::NoPrices(name.clone()));
        }
        let author = self.author(&user, source).await?.or(author);
        let author =
            author.unwrap_or_else(|| Author { name: user.to_string(), email: format!("{user}@localhost") });
        self.conceal(&session.log, &origin, &environment).await?;
        let asked = Asked {
            user,
            is_admin,
            author,
            text,
            effort: effort.or(last_effort.filter(|_| name == last_model)),
            model: name,
            steer,
            issue,
            server: model.as_ref().map(Model::origin),
            currency: (model.as_ref().and_then(|model| model.traits().cost(Default::default())))
                .map(|_| defaults.currency.clone()),
            budget,
            pictures: pictures.clone(),
            cause,
        };
        let is_new = !first.is_empty();
        let entries = first.into_iter().chain([Entry::Prompt(asked)]).map(|entry| (self.now(), entry));
        let entries = entries.collect();
        let sessions = Arc::clone(self);
        to_the_end(async move {
            let log = &session.log;
            let keep_pictures = || async {
                for (name, bytes) in pictures.iter().zip(&files) {
                    log.keep_artifact(name, bytes.clone()).await?;
                }
                Ok::<_, Error>(())
            };
            // A turn that is under way may take the prompt at once, and a new session has nowhere to keep them yet.
            if !is_new {
                keep_pictures().await?;
            }
            let prompt = log.append_all(entries).await?;
            let info = log.state().info(log.id);
            let keep = async {
                sessions.records().set_session_context(log.id, &environment.context).await?;
                if let Some(upload) = upload {
                    log.keep_artifact(UPLOAD_ARTIFACT, upload.bytes().to_vec()).await?;
                }
                if is_new { keep_pictures().await } else { Ok(()) }
            };
            let kept = keep.await;
            sessions.admit(&session, prompt, Ticket::new(environment, model));
            kept?;
            Ok(Accepted { session: info, prompt })
        })
        .await
    }

    /// Keeps all secrets out of the log that the session has, or has had.
    pub(crate) async fn conceal(&self, log: &Log, origin: &Origin, environment: &Environment) -> Result<()> {
        // A child's VM is a copy of its ancestor's, and a fork's of the session that its first event is from.
        let created = match self.first_event(*origin.ancestors.last().unwrap_or(&log.id)).await {
            Err(Error::Unknown(_)) => self.now(),
            first => first?.time,
        };
        let mut secrets = self.records().secrets_retired_since(&origin.source.key(), created).await?;
        secrets.extend(self.secrets_of(&origin.source).await?.values);
        log.conceal(secrets.iter().map(|(name, value)| (&**name, &**value)));
        log.conceal(environment.keys.secrets());
        Ok(())
    }

    /// What each model has taken.
    pub fn spent(&self) -> BTreeMap<ModelName, Spent> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn spend(&self, model: &ModelName, usage: Usage, cost: Option<f64>) {
        let mut spent = self.spent.lock().unwrap_or_else(PoisonError::into_inner);
        let spent = spent.entry(model.clone()).or_default();
        spent.usage += usage;
        spent.cost += cost.unwrap_or(0.0);
    }

    /// The repository that a session works on.
    pub async fn source(&self, id: SessionId) -> Result<Source> {
        match self.first_event(id).await?.entry {
            Entry::Created(origin) => Ok(origin.source),
            _ => Err(Error::Unknown(id)),
        }
    }

    async fn first_event(&self, id: SessionId) -> Result<Event> {
        let first = self.records().events(id, 0, 1).await?;
        from_json(first.first().ok_or_else(|| Error::Unknown(id))?)
    }

    /// A picture or a video that a session keeps.
    pub async fn artifact(&self, id: SessionId, name: &str) -> Result<Vec<u8>> {
        self.show(id).await?;
        self.new_log(id).artifact(name).await
    }

    /// A session stays in memory for as long as someone uses it.
    pub(crate) async fn session(&self, id: SessionId) -> Result<Arc<Session>> {
        let _loading = self.loading.take(id).await;
        let (session, log) = self.loaded().get(&id).cloned().unwrap_or_default();
        if let Some(session) = session.upgrade().filter(|session| !session.log.has_moved()) {
            return Ok(session);
        }
        let log = match log.upgrade().filter(|log| !log.has_moved()) {
            Some(log) => log,
            None => {
                let claim = self.runtime.fleet().claim(&Unit::Session(self.root_of(id).await?)).await?;
                self.new_log(id).load(Some(claim)).await?
            }
        };
        Ok(remember(&mut self.loaded(), log))
    }

    fn loaded(&self) -> std::sync::MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether this host writes a session's log.
    pub(crate) fn is_written_here(&self, id: SessionId) -> bool {
        self.loaded().get(&id).and_then(|(_, log)| log.upgrade()).is_some_and(|log| !log.has_moved())
    }

    pub(crate) fn loaded_under(&self, claim: &rewarm_fleet::Claim) -> Vec<Arc<Session>> {
        let is_under =
            |session: &Arc<Session>| session.log.claim.get().is_some_and(|own| own.unit() == claim.unit());
        self.loaded().values().filter_map(|(session, _)| session.upgrade()).filter(is_under).collect()
    }

    /// A session that exists once its first event is appended.
    pub(crate) async fn insert(&self, id: SessionId) -> Arc<Session> {
        let _loading = self.loading.take(id).await;
        remember(&mut self.loaded(), self.new_log(id))
    }

    pub(crate) fn new_log(&self, id: SessionId) -> Arc<Log> {
        Log::new(id, Arc::clone(&self.runtime), self.feeds.of(id))
    }

    pub(crate) fn records(&self) -> &Records {
        self.runtime.records()
    }

    pub(crate) fn now(&self) -> SystemTime {
        self.runtime.clock().now()
    }

    /// The [`http_client`] that all sessions share.
    pub async fn http(&self) -> Result<&reqwest::Client> {
        self.http.get_or_try_init(|| rewarm_machine::blocking(http_client)).await
    }
}

/// Refuses text that cannot be a prompt.
pub(crate) fn check_text(text: &str) -> Result<()> {
    if text.trim().is_empty() {
        return Err(Error::Invalid("the prompt is empty".to_owned()));
    } else if text.len() > MAX_PROMPT_BYTES {
        return Err(Error::Invalid("the prompt is longer than 1 MiB, the limit".to_owned()));
    }
    Ok(())
}

/// A client that follows no redirect, which would take a key along.
pub fn http_client() -> Result<reqwest::Client> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().user_agent(concat!("rewarm/", env!("CARGO_PKG_VERSION")));
    builder.redirect(reqwest::redirect::Policy::none()).build().map_err(Error::Tls)
}

fn remember(loaded: &mut Loaded, log: Arc<Log>) -> Arc<Session> {
    let session = Session::new(log);
    loaded.retain(|_, (_, log)| log.strong_count() > 0);
    loaded.insert(session.log.id, (Arc::downgrade(&session), Arc::downgrade(&session.log)));
    session
}
