//! What keeps an automation from working, as far as that shows without running it.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rewarm_api::{Code, RunInfo, Source};
use rewarm_daemon::State;
use rewarm_daemon::access::Call;
use rewarm_daemon::settings::automation::{Rule, Trigger};
use rewarm_daemon::settings::config::Config;
use rewarm_machine::blocking;
use rewarm_sessions::{Options, Right, check_model};

use crate::inbox::standard_key;

/// The error says what is wrong, for a person.
type Check<T = ()> = Result<T, String>;

pub(super) struct Health {
    pub(super) problems: Vec<String>,
    /// False if even a run that is started by hand would fail.
    pub(super) can_run: bool,
}

pub(super) async fn examine(
    state: &Arc<State>,
    config: &Config,
    rule: &Rule,
    latest: Option<&RunInfo>,
) -> Health {
    let call = Call::on_behalf(state, &rule.user);
    let source = state.runtime.images().get(&rule.image).ok().map(|image| image.source);
    let source = source.as_ref();
    let options = state.session_options(config);
    let template = rule.clone();
    let of_runs = [
        check_image(&call, rule, source).await,
        check_worker(&call, &options, rule, source).await,
        blocking(move || template.check_template())
            .await
            .map_err(|error| format!("its prompt cannot be used: {error}")),
    ];
    let can_run = of_runs.iter().all(Result::is_ok);
    let others = [check_trigger(state, config, rule, source).await, check_latest_run(&options, rule, latest)];
    Health { problems: of_runs.into_iter().chain(others).filter_map(Result::err).collect(), can_run }
}

async fn check_image(call: &Call, rule: &Rule, source: Option<&Source>) -> Check {
    let source = source.ok_or_else(|| format!("there is no image `{}`", rule.image))?;
    match call.require_right(source, Right::Write).await {
        Err(failure) if failure.code == Code::Forbidden => Err(format!(
            "its user {} may not work on {source}: that takes a forge account that can push there, or a place among the \
             repository's `users`",
            rule.user
        )),
        // A forge that is away says nothing about the automation.
        _ => Ok(()),
    }
}

/// Checks its agent, or else its model.
async fn check_worker(call: &Call, options: &Options, rule: &Rule, source: Option<&Source>) -> Check {
    if let Some(agent) = &rule.agent {
        return if !options.agents.contains_key(agent) {
            Err(format!("its agent `{agent}` is not under [agents]"))
        } else if source.is_some_and(|source| !call.may_use_agent(agent, source).unwrap_or(true)) {
            Err(format!("the `users` or `repositories` of its agent `{agent}` leave it out"))
        } else if rule.budget.cost.is_some() {
            Err("it has a budget for cost, and an agent's cost is not known".to_owned())
        } else {
            Ok(())
        };
    }
    let model = rule.model.as_ref().or(options.sessions.model.as_ref());
    let model = model.ok_or("it names no `model`, and there is none under [sessions]")?;
    check_model(model, options, &call.model_keys()).await.map_err(|error| error.to_string())?;
    let has_prices =
        options.models.get(model).is_some_and(|traits| traits.cost(Default::default()).is_some());
    if rule.budget.or(options.sessions.budget).cost.is_some() && !has_prices {
        return Err(format!("it has a budget for cost, and {model} has no `prices`"));
    }
    Ok(())
}

/// Only a request shows whether a provider has a model, so this goes by the answer that the latest run got.
fn check_latest_run(options: &Options, rule: &Rule, latest: Option<&RunInfo>) -> Check {
    let Some(model) = rule.model.as_ref().or(options.sessions.model.as_ref()) else { return Ok(()) };
    let unknown = format!("the provider has no model {model}");
    match latest.and_then(|run| run.error.as_ref()?.strip_prefix(&unknown)) {
        Some(rest) if rest.starts_with(':') && rule.agent.is_none() => {
            Err(format!("{unknown}, as its latest run found"))
        }
        _ => Ok(()),
    }
}

/// Checks that its events can arrive.
async fn check_trigger(state: &State, config: &Config, rule: &Rule, source: Option<&Source>) -> Check {
    match &rule.trigger {
        Trigger::Cron { .. } => {
            return rule
                .next_after(SystemTime::now())
                .map(drop)
                .ok_or_else(|| "its schedule is never due".to_owned());
        }
        Trigger::Slack { apps, anyone, .. } => return check_slack(config, apps, *anyone).await,
        Trigger::Webhook { secret_file } => {
            let key = standard_key(&read_secret(secret_file).await?);
            key.map_err(|_| format!("its secret in {} is not in Base64", secret_file.display()))?;
        }
        Trigger::Sentry { secret_file } | Trigger::Datadog { secret_file } => {
            drop(read_secret(secret_file).await?)
        }
        Trigger::Forge { .. } => {
            let Some(repository) = source.map(Source::to_string) else { return Ok(()) };
            let mut forges = (config.forges.values())
                .filter(|options| options.forge().is_ok_and(|forge| forge.project(&repository).is_some()));
            let file = forges.find_map(|options| options.webhook_secret_file.as_ref());
            let missing =
                || format!("{repository} is on no forge that has a `webhook_secret_file` under [forges]");
            read_secret(file.ok_or_else(missing)?).await?;
        }
    }
    state
        .public_url()
        .map(drop)
        .ok_or_else(|| "the daemon listens on no port, so no webhook reaches it".to_owned())
}

async fn check_slack(config: &Config, apps: &[String], is_for_anyone: bool) -> Check {
    let slack = config.slack.as_ref().ok_or("the settings have no [slack]")?;
    for file in [&slack.token_file].into_iter().chain(&slack.app_token_file).chain(&slack.signing_secret_file)
    {
        read_secret(file).await?;
    }
    if apps.is_empty() && !is_for_anyone {
        return Err("its trigger has neither `apps` nor `anyone`, so no message counts".to_owned());
    }
    Ok(())
}

async fn read_secret(file: &Path) -> Check<String> {
    rewarm_network::load_secret(file).await.map_err(|error| format!("it has no secret: {error}"))
}
