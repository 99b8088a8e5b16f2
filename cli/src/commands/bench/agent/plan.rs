//! Who is measured, and what they may spend. All of it is settled before anything is built or spent.

use std::fmt;
use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use anyhow::{Result, bail};
use rewarm_api::{Budget, Code, Failure, HostPattern, ModelName};
use rewarm_daemon::settings::config::Config;

use crate::arguments::{AgentBench, amount};

/// A model or an agent that is measured.
#[derive(PartialEq)]
pub(super) enum Contestant {
    Model(ModelName),
    Agent {
        name: String,
        /// Where its credentials go, which is its model's server.
        hosts: Vec<HostPattern>,
    },
}

impl Contestant {
    fn is_model(&self) -> bool {
        matches!(self, Self::Model(_))
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Model(model) => model.fmt(formatter),
            Self::Agent { name, .. } => name.fmt(formatter),
        }
    }
}

pub(super) struct Plan {
    pub(super) contestants: Vec<Contestant>,
    /// For all the models' sessions together.
    total_cost: Option<f64>,
    /// For one session.
    each: Budget,
}

impl Plan {
    /// Asks for a budget if `options` have none.
    pub(super) fn settle(options: &AgentBench, config: &Config) -> Result<Self> {
        let contestants = contestants(options, config)?;
        let mut total_cost = options.budget;
        let mut each = Budget { steps: options.max_steps, time: options.max_time, cost: None };
        if total_cost.is_none() && each == Budget::default() {
            match ask_for_budget(usize::from(options.count) * contestants.len())? {
                Answer::Cost(cost) => total_cost = Some(cost),
                Answer::Time(time) => each.time = Some(time),
            }
        }
        let models = config.for_sessions().models;
        let has_prices =
            |model| models.get(model).is_some_and(|traits| traits.cost(Default::default()).is_some());
        for contestant in &contestants {
            match contestant {
                Contestant::Model(model) if total_cost.is_some() && !has_prices(model) => {
                    bail!(refusal(format!(
                        "a budget for cost needs prices; add `prices` under [models.\"{model}\"] in config.toml, or give \
                     --max-time alone"
                    )))
                }
                Contestant::Agent { name, .. } if each.time.is_none() => {
                    bail!(refusal(format!(
                        "what the agent {name} costs is not known here; limit it with --max-time"
                    )))
                }
                _ => {}
            }
        }
        let paid_sessions =
            contestants.iter().filter(|each| each.is_model()).count() * usize::from(options.count);
        each.cost = total_cost.map(|total| total / paid_sessions.max(1) as f64);
        Ok(Self { contestants, total_cost, each })
    }

    /// The budget of a session, after earlier ones have cost `spent`. `None` if nothing is left for it.
    pub(super) fn budget_for(&self, contestant: &Contestant, spent: f64) -> Option<Budget> {
        match self.total_cost.zip(self.each.cost) {
            // A session's last request can take it past its share.
            Some((total, share)) if contestant.is_model() => {
                (spent < total).then_some(Budget { cost: Some(share.min(total - spent)), ..self.each })
            }
            _ => Some(Budget { cost: None, ..self.each }),
        }
    }
}

fn contestants(options: &AgentBench, config: &Config) -> Result<Vec<Contestant>> {
    let mut named: Vec<_> = options.models.iter().cloned().map(Contestant::Model).collect();
    let agents = config.for_sessions().agents;
    for name in &options.agents {
        let unknown = || refusal(format!("`{name}` is not under [agents] in config.toml"));
        let credentials = &agents.get(name).ok_or_else(unknown)?.credentials;
        let hosts = credentials.iter().map(|credential| credential.host.clone()).collect();
        named.push(Contestant::Agent { name: name.clone(), hosts });
    }
    if let Some(twice) = named.iter().find(|one| named.iter().filter(|other| other == one).count() > 1) {
        bail!(refusal(format!("{twice} is named twice")));
    }
    if named.is_empty() {
        let model = crate::context::model_from_env()?.or(config.sessions.model.clone());
        let missing = || refusal("name what to measure, with --model or --agent");
        named.push(Contestant::Model(model.ok_or_else(missing)?));
    }
    Ok(named)
}

enum Answer {
    Cost(f64),
    Time(Duration),
}

fn ask_for_budget(sessions: usize) -> Result<Answer> {
    let missing = || {
        refusal(format!(
            "this starts up to {sessions} sessions, so it needs a budget: --budget AMOUNT for the cost of them all, \
             or --max-time or --max-steps for each"
        ))
    };
    if !stdin().is_terminal() || !stderr().is_terminal() {
        bail!(missing());
    }
    write!(
        stderr(),
        "This starts up to {sessions} sessions. What may they spend?\n\
         Give the cost of them all, such as 20, or the time for each, such as 15m: "
    )?;
    let mut line = String::new();
    stdin().read_line(&mut line)?;
    let time =
        || humantime::parse_duration(line.trim()).ok().filter(|time| !time.is_zero()).map(Answer::Time);
    Ok(amount(line.trim()).ok().map(Answer::Cost).or_else(time).ok_or_else(missing)?)
}

fn refusal(message: impl fmt::Display) -> Failure {
    Failure::new(Code::BadRequest, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_gets_its_share_or_what_is_left_and_an_agent_gets_no_cost() {
        let each = Budget { cost: Some(2.0), ..Budget::default() };
        let plan = Plan { contestants: Vec::new(), total_cost: Some(10.0), each };
        let model = Contestant::Model("openai/a".parse().unwrap());
        let costs = [0.0, 9.5, 10.0].map(|spent| plan.budget_for(&model, spent).map(|budget| budget.cost));
        assert_eq!(costs, [Some(Some(2.0)), Some(Some(0.5)), None]);
        let agent = Contestant::Agent { name: "a".to_owned(), hosts: Vec::new() };
        assert_eq!(plan.budget_for(&agent, 10.0), Some(Budget::default()));
    }
}
