//! The change feed, for clients. It says what to read again, and never what that holds.

use std::collections::BTreeSet;
use std::time::Duration;

use rewarm_api::{Changed, DaemonHealth, Event, Nothing, SessionId, Topic, routes};
use rewarm_records::{Change, Changes};
use rewarm_sessions::Right;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::access::Call;
use crate::access::rules::Use;
use crate::http::Api;
use crate::http::stream::Peer;
use crate::{Result, State};

/// How long changes are gathered into one message.
const GATHERING_TIME: Duration = Duration::from_millis(100);
/// How soon a client learns that PostgreSQL is away, which nothing can announce.
const HEALTH_INTERVAL: Duration = Duration::from_secs(2);
/// Proxies drop a connection that is silent, and a client cannot tell it from a dead one.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(18);
const RELAY_RETRY_INTERVAL: Duration = Duration::from_secs(3);

pub(super) fn add(api: &mut Api) {
    api.passive_stream(routes::CHANGES, follow);
}

async fn follow(call: Call, _: Nothing, peer: Peer) -> Result<()> {
    let changes = call.records.subscribe();
    tokio::select! {
        ended = tell_health(&call, &peer) => ended,
        ended = tell_changes(&call, changes, &peer) => ended,
    }
}

async fn tell_health(call: &Call, peer: &Peer) -> Result<()> {
    loop {
        let told = health(call);
        peer.sender.event(Event::Health(told.clone())).await;
        let differs = async {
            while health(call) == told {
                sleep(HEALTH_INTERVAL).await;
            }
        };
        _ = timeout(HEARTBEAT_INTERVAL, differs).await;
    }
}

fn health(call: &Call) -> DaemonHealth {
    let settings_problem = call.settings_problem(None).map(|problem| {
        let consequence = match call.config() {
            Ok(_) => "The last good settings apply until the file is corrected.",
            Err(_) => "Nothing can be started until the file is corrected.",
        };
        // The message quotes the file.
        let cause = if call.who.is_admin { &problem.failure().message } else { "Tell an admin." };
        format!("{consequence}\n{cause}")
    });
    DaemonHealth { settings_problem, is_database_away: call.records.check_answers().is_err() }
}

async fn tell_changes(call: &Call, mut changes: Changes, peer: &Peer) -> Result<()> {
    loop {
        let mut changed = Changed::default();
        for change in gather(&mut changes).await {
            if let Change::Session(id) = change {
                changed.sessions.insert(id);
            }
            changed.topics.extend(topics_of(&change));
        }
        if !call.who.is_admin {
            changed = for_member(call, changed).await;
        }
        if !changed.topics.is_empty() || !changed.sessions.is_empty() {
            peer.sender.event(Event::Changed(changed)).await;
        }
    }
}

/// The next change, and those that come right after it.
async fn gather(changes: &mut Changes) -> Vec<Change> {
    let mut gathered = vec![changes.next().await];
    let deadline = Instant::now() + GATHERING_TIME;
    while Instant::now() < deadline
        && let Ok(change) = timeout_at(deadline, changes.next()).await
    {
        gathered.push(change);
    }
    gathered
}

fn topics_of(change: &Change) -> Vec<Topic> {
    match change {
        Change::Published(topic) | Change::Relayed(topic) => vec![*topic],
        Change::Names => vec![Topic::Images],
        Change::Vms => vec![Topic::Vms],
        Change::Tokens => vec![Topic::Tokens],
        Change::Deliveries | Change::Runs => vec![Topic::Automations],
        Change::Hosts => vec![Topic::Hosts],
        Change::HostLost => vec![Topic::Hosts, Topic::Vms],
        // The settings hold automations and schedules, and say who may use which repository.
        Change::Settings => {
            vec![Topic::Settings, Topic::Automations, Topic::Images, Topic::Sessions, Topic::Vms]
        }
        Change::Missed => [&Topic::FOR_MEMBERS[..], &Topic::FOR_ADMINS].concat(),
        _ => Vec::new(),
    }
}

/// Leaves out the admins' topics, and the sessions that the member may not see.
async fn for_member(call: &Call, Changed { mut topics, sessions }: Changed) -> Changed {
    topics.retain(|topic| Topic::FOR_MEMBERS.contains(topic));
    if topics.contains(&Topic::Logins) {
        // Their account at a forge decides which repositories they may use.
        topics.extend([Topic::Images, Topic::Sessions]);
    }
    let mut visible = BTreeSet::new();
    for id in sessions {
        match may_see(call, id).await {
            Ok(true) => _ = visible.insert(id),
            Ok(false) => {}
            // It has been removed, so nothing says whose it was.
            Err(_) => _ = topics.insert(Topic::Sessions),
        }
    }
    Changed { topics, sessions: visible }
}

async fn may_see(call: &Call, id: SessionId) -> Result<bool> {
    let ownership = call.ownership(id).await?;
    let is_owner = call.is_owner(&ownership);
    if !call.may(Use::JoinSession { is_owner, is_shared: ownership.is_shared })? {
        return Ok(false);
    }
    Ok(is_owner || call.has_right(&call.sessions.source(id).await?, Right::Write).await)
}

/// Passes what is published on this host on to the others, for ever.
pub(crate) async fn keep_relaying(state: &State) {
    let mut changes = state.records.subscribe();
    loop {
        let gathered = gather(&mut changes).await;
        // PostgreSQL's triggers announce the other kinds.
        let is_local = |change: &&Change| matches!(change, Change::Published(_) | Change::Vms);
        let topics: BTreeSet<_> = gathered.iter().filter(is_local).flat_map(topics_of).collect();
        for topic in topics {
            while state.records.relay(topic).await.is_err() {
                sleep(RELAY_RETRY_INTERVAL).await;
            }
        }
    }
}
