//! Starting, checking and stopping the recipe's services. The guest init supervises them.

use std::time::Duration;

use rewarm_guest::protocol::{Answer, Call, Command, ServiceStatus};
use rewarm_project::Service;
use tokio::time::{Instant, sleep, timeout};

use crate::report::keep_tail;
use crate::{Error, Reporter, Result, Workspace};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How long a service may take to end after SIGTERM, and again after SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// A service that has failed this often is not waited for any longer.
const MAX_FAILED_STARTS: u32 = 3;

impl Workspace {
    /// Each service's name and the end of its log.
    pub async fn service_logs(&self) -> Result<Vec<(String, String)>> {
        let mut logs = Vec::new();
        for service in &self.recipe.services {
            logs.push((service.name.clone(), self.status(service).await?.log_tail));
        }
        Ok(logs)
    }

    /// Starts a service and waits until it is ready.
    pub(crate) async fn start_service(&self, service: &Service, report: &Reporter) -> Result<()> {
        report.step(format!("Starting service {}", service.name));
        let command = self.service_command(service, &service.run);
        self.machine.call(Call::StartService { name: service.name.clone(), command }).await?;
        let ready = self.wait_until_ready(service).await;
        self.report_denials(report);
        ready
    }

    /// Restarts the services that follow the code, after the caller has changed the machine's files.
    pub async fn restart_for_changes(&self, report: &Reporter) -> Result<()> {
        self.restart_services(&self.recipe.services, report).await
    }

    /// Restarts those of `running` that follow the code.
    pub(crate) async fn restart_services(&self, running: &[Service], report: &Reporter) -> Result<()> {
        let restarted: Vec<_> = running.iter().filter(|service| service.restart_on_sync).collect();
        for service in restarted.iter().rev() {
            self.stop_service(service).await?;
        }
        for service in restarted {
            self.start_service(service, report).await?;
        }
        Ok(())
    }

    pub(crate) async fn stop_service(&self, service: &Service) -> Result<()> {
        for force in [false, true] {
            self.machine.call(Call::StopService { name: service.name.clone(), force }).await?;
            let deadline = Instant::now() + STOP_GRACE;
            while Instant::now() < deadline {
                if !self.status(service).await?.running {
                    return Ok(());
                }
                sleep(POLL_INTERVAL / 4).await;
            }
        }
        Err(self.failure(service, "does not stop".to_owned()).await)
    }

    /// A service without a `ready` command is ready while it runs.
    pub(crate) async fn wait_until_ready(&self, service: &Service) -> Result<()> {
        let mut check_output = Vec::new();
        let wait = async {
            loop {
                let passed = match &service.ready {
                    Some(check) => {
                        let mut output = Vec::new();
                        let command = self.service_command(service, check);
                        let status =
                            self.machine.run(command, None, |_, bytes| keep_tail(&mut output, bytes)).await?;
                        check_output = output;
                        status == 0
                    }
                    None => {
                        sleep(POLL_INTERVAL).await;
                        true
                    }
                };
                let status = self.status(service).await?;
                if passed && (status.running || status.last_status == 0) {
                    return Ok(());
                }
                if status.exits >= MAX_FAILED_STARTS && status.last_status != 0 {
                    let problem = format!("keeps exiting with status {}", status.last_status);
                    return Err(self.failure(service, problem).await);
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        if let Ok(result) = timeout(service.ready_timeout, wait).await {
            return result;
        }
        let mut problem = format!(
            "was not ready within its `ready_timeout`, {}",
            humantime::format_duration(service.ready_timeout)
        );
        if let Some(line) = String::from_utf8_lossy(&check_output).lines().next_back() {
            problem += &format!(" (its `ready` command said: {line})");
        }
        Err(self.failure(service, problem).await)
    }

    fn service_command(&self, service: &Service, script: &str) -> Command {
        let mut command = self.shell(script);
        command.env.extend(service.env.clone());
        command.user = service.user.clone().or(command.user);
        command
    }

    async fn status(&self, service: &Service) -> Result<ServiceStatus> {
        match self.machine.call(Call::ServiceStatus { name: service.name.clone() }).await? {
            Answer::Service(status) => Ok(status),
            Answer::Done => {
                let breach = rewarm_guest::Error::Protocol("it answered another question".to_owned());
                Err(self.machine.explain(breach).await.into())
            }
        }
    }

    async fn failure(&self, service: &Service, problem: String) -> Error {
        match self.status(service).await {
            Ok(status) => Error::Service { name: service.name.clone(), problem, log_tail: status.log_tail },
            Err(error) => error,
        }
    }
}
