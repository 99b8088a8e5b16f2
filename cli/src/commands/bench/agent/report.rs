//! What a benchmark has found, as JSON and as tables.

use std::time::Duration;

use rewarm_api::{Currency, Money, TurnOutcome};
use serde::Serialize;

use super::attempt::Attempt;
use crate::output::{listing, printable};

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) repository: String,
    /// One for each model or agent.
    pub(super) scores: Vec<Score>,
    pub(super) tasks: Vec<TaskReport>,
    pub(super) skipped: Vec<Skipped>,
    /// Why the benchmark ended before its work was done.
    pub(super) stopped: Option<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Score {
    name: String,
    attempts: usize,
    passed: usize,
    false_claims: usize,
    /// Turns that ended as failed or over their budget.
    unfinished: usize,
    seconds: f64,
    tokens: u64,
    cost: Option<f64>,
    currency: Option<Currency>,
}

#[derive(Serialize)]
pub(super) struct TaskReport {
    pub(super) commit: String,
    pub(super) subject: String,
    /// Empty if the whole suite is run.
    pub(super) test_arguments: Vec<String>,
    pub(super) attempts: Vec<Attempt>,
}

/// A candidate that made no task.
#[derive(Serialize)]
pub(super) struct Skipped {
    pub(super) commit: String,
    pub(super) subject: String,
    pub(super) reason: &'static str,
    /// That of the build or the tests.
    pub(super) output: String,
}

impl Report {
    /// Adds an attempt at the latest task.
    pub(super) fn add(&mut self, attempt: Attempt) {
        if !self.scores.iter().any(|score| score.name == attempt.name) {
            self.scores.push(Score { name: attempt.name.clone(), ..Score::default() });
        }
        for score in self.scores.iter_mut().filter(|score| score.name == attempt.name) {
            score.attempts += 1;
            score.passed += usize::from(attempt.passed);
            score.false_claims += usize::from(attempt.claimed_success && !attempt.passed);
            score.unfinished +=
                usize::from(matches!(attempt.outcome, Some(TurnOutcome::Failed | TurnOutcome::BudgetSpent)));
            score.seconds += attempt.seconds;
            score.tokens += attempt.usage.total_tokens();
            score.cost = score.cost.into_iter().chain(attempt.cost).reduce(|sum, cost| sum + cost);
            score.currency.clone_from(&attempt.currency);
        }
        self.tasks.last_mut().expect("a task comes before its attempts").attempts.push(attempt);
    }

    /// What all the attempts have cost.
    pub(super) fn cost(&self) -> f64 {
        self.scores.iter().filter_map(|score| score.cost).sum()
    }

    pub(super) fn as_text(&self) -> String {
        let mut parts = Vec::new();
        if !self.skipped.is_empty() {
            let row = |each: &Skipped| [short(&each.commit), each.reason.to_owned(), subject(&each.subject)];
            parts.push(listing(["SKIPPED", "BECAUSE", "SUBJECT"], self.skipped.iter().map(row)));
        }
        if !self.scores.is_empty() {
            let rows =
                self.tasks.iter().flat_map(|task| task.attempts.iter().map(|each| attempt_row(task, each)));
            parts.push(listing(["COMMIT", "WHO", "RESULT", "TIME", "COST", "SUBJECT"], rows));
            let headings = ["WHO", "PASSED", "FALSE CLAIMS", "UNFINISHED", "TIME", "TOKENS", "COST"];
            parts.push(listing(headings, self.scores.iter().map(score_row)));
        }
        parts.extend(self.stopped.iter().map(|reason| format!("Stopped: {reason}")));
        printable(&parts.join("\n"))
    }
}

pub(super) fn verdict(attempt: &Attempt) -> &'static str {
    match attempt.outcome {
        _ if attempt.passed => "passed",
        _ if attempt.claimed_success => "false claim",
        Some(TurnOutcome::BudgetSpent) => "over budget",
        Some(TurnOutcome::Failed) => "turn failed",
        _ => "failed",
    }
}

fn attempt_row(task: &TaskReport, attempt: &Attempt) -> [String; 6] {
    [
        short(&task.commit),
        attempt.name.clone(),
        verdict(attempt).to_owned(),
        time(attempt.seconds),
        cost(attempt.cost, attempt.currency.clone()),
        subject(&task.subject),
    ]
}

fn score_row(score: &Score) -> [String; 7] {
    [
        score.name.clone(),
        format!("{} of {} ({}%)", score.passed, score.attempts, score.passed * 100 / score.attempts),
        score.false_claims.to_string(),
        score.unfinished.to_string(),
        time(score.seconds),
        if score.tokens == 0 { "-".to_owned() } else { score.tokens.to_string() },
        cost(score.cost, score.currency.clone()),
    ]
}

fn short(commit: &str) -> String {
    format!("{commit:.8}")
}

fn subject(text: &str) -> String {
    format!("{text:.60}")
}

fn time(seconds: f64) -> String {
    humantime::format_duration(Duration::from_secs_f64(seconds.round())).to_string()
}

fn cost(amount: Option<f64>, currency: Option<Currency>) -> String {
    amount
        .zip(currency)
        .map_or_else(|| "not known".to_owned(), |(amount, currency)| Money { amount, currency }.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claim_that_the_tests_refute_is_false_and_an_unknown_cost_is_not_zero() {
        let mut report = Report::default();
        for passed in [true, false] {
            let subject = "Mend \x1b[2Jadd".to_owned();
            report.tasks.push(TaskReport {
                commit: "a".repeat(40),
                subject,
                test_arguments: vec![],
                attempts: vec![],
            });
            for (name, cost) in [("openai/bold", Some(0.25)), ("modest", None)] {
                report.add(Attempt {
                    name: name.to_owned(),
                    passed,
                    claimed_success: cost.is_some(),
                    outcome: Some(TurnOutcome::Delivered),
                    seconds: 45.0,
                    cost,
                    currency: cost.map(|_| Currency::default()),
                    usage: Default::default(),
                    message: String::new(),
                    diff: String::new(),
                    test_output: String::new(),
                });
            }
        }
        let scores = "WHO          PASSED        FALSE CLAIMS  UNFINISHED  TIME    TOKENS  COST\n\
                      openai/bold  1 of 2 (50%)  1             0           1m 30s  -       0.5000 USD\n\
                      modest       1 of 2 (50%)  0             0           1m 30s  -       not known\n";
        let text = report.as_text();
        assert!(text.ends_with(scores) && text.contains("false claim") && !text.contains('\x1b'), "{text}");
    }
}
