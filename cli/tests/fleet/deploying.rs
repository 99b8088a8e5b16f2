//! The files in `deploy`, given to a real Nomad and a real Kubernetes API server.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::SIGTERM;
use serde_json::Value;

use crate::hosts::{Fleet, IS_MARKED, MARK};
use crate::sandbox::{PEERS, Ran, Sandbox, eventually, postgres, signal};
use crate::seaweedfs::Seaweedfs;
use crate::session::has;

/// A server that ends with this.
struct Running(Child);

impl Running {
    fn start(sandbox: &Sandbox, name: &str, command: &mut Command) -> Self {
        let log = fs::File::create(sandbox.path(&format!("{name}.log"))).unwrap();
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().expect("run `scripts/peers full`"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Stops the job, which would outlive its agents.
struct Job(Command);

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.0.output();
    }
}

fn ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|taken| taken.local_addr().unwrap().port())
}

fn succeeds(command: &mut Command) -> bool {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()
}

#[test]
fn nomad_starts_a_daemon_on_each_of_three_nodes_and_a_drain_of_a_node_moves_its_vm() {
    let (fleet, _) = Fleet::new();
    let home = fleet.founder("");
    let token = home.rewarm(&["token", "create", "--admin"]).ok();
    home.rewarm(&["shutdown"]).ok();
    home.write("rewarm.nomad.hcl", include_str!("../../../deploy/rewarm.nomad.hcl"));
    let database = fleet.database.replace(&format!(":{}", postgres::PASSWORD), "");
    home.write("config.toml", &format!("database_url = '{database}'\nremote = '{}'", fleet.remote));

    let [rpc, serf, http @ ..] = ports::<5>();
    let nomad = |arguments: &[&str]| {
        let mut command = home.command(format!("{PEERS}/nomad/bin/nomad"));
        command.env("NOMAD_ADDR", format!("http://127.0.0.1:{}", http[0])).args(arguments);
        // Nomad runs tasks only as a user with an account.
        if nix::unistd::geteuid().is_root() {
            command.uid(postgres::NOBODY).gid(postgres::NOBODY);
        }
        command
    };
    home.sh("mkdir -m 777 node0 node1 node2; chmod 755 .");
    let agent = |(index, http): (usize, &u16)| {
        let (name, first_port) =
            (format!("node{index}"), 9000 + rpc % 300 * 3 + u16::try_from(index).unwrap());
        let settings = format!(
            r#"name = "{name}"
            data_dir = "{}"
            bind_addr = "127.0.0.1"
            disable_update_check = true
            advertise {{ http = "127.0.0.1" rpc = "127.0.0.1" serf = "127.0.0.1" }}
            ports {{ http = {http} rpc = {rpc} serf = {serf} }}
            consul {{ auto_advertise = false server_auto_join = false client_auto_join = false }}
            server {{ enabled = {} bootstrap_expect = 1 }}
            plugin "raw_exec" {{ config {{ enabled = true }} }}
            client {{
                enabled = true servers = ["127.0.0.1:{rpc}"] network_interface = "lo" max_kill_timeout = "10m"
                cpu_total_compute = 4000 min_dynamic_port = {first_port} max_dynamic_port = {first_port}
                options = {{ "fingerprint.denylist" = "consul,vault,env_aws,env_azure,env_digitalocean,env_gce" "driver.allowlist" = "raw_exec" }}
                meta {{ rewarm = "true" }}
            }}"#,
            home.path(&format!("{name}/nomad")).display(),
            index == 0
        );
        home.write(format!("{name}/agent.hcl"), &settings);
        Running::start(&home, &name, &mut nomad(&["agent", "-config", &format!("{name}/agent.hcl")]))
    };
    let _agents: Vec<_> = http.iter().enumerate().map(agent).collect();
    let ask = |arguments: &[&str]| {
        serde_json::from_slice::<Value>(&nomad(arguments).output().unwrap().stdout).unwrap_or_default()
    };
    eventually("three nodes are ready", || {
        ask(&["node", "status", "-json"]).to_string().matches(r#""Status":"ready""#).count() == 3
    });

    let variables = Seaweedfs::shared().variables().map(|(name, value)| format!("{name}={value}"));
    let password = format!("PGPASSWORD={}", postgres::PASSWORD);
    eventually("Nomad keeps the keys", || {
        succeeds(
            nomad(&["var", "put", "nomad/jobs/rewarm", "REWARM_ENGINE=qemu", &password]).args(&variables),
        )
    });
    let _job = Job(nomad(&["job", "stop", "rewarm"]));
    let mut run = nomad(&["job", "run", "-detach", "-var=config=config.toml", "-var=port=0", "-var=user="]);
    run.arg(format!("-var=program={}", home.path("rewarm").display()));
    run.arg(format!("-var=data_dir={}", home.path("${node.unique.name}/data").display()));
    Ran(run.arg("rewarm.nomad.hcl").output().unwrap()).ok();

    let services = || ask(&["service", "info", "-json", "rewarm"]).as_array().cloned().unwrap_or_default();
    let remotely = |service: &Value, script: &str| {
        let url = format!("http://{}:{}", service["Address"].as_str().unwrap(), service["Port"]);
        let mut shell = home.command("sh");
        Ran(shell
            .env("REWARM_SERVER", url)
            .env("REWARM_TOKEN", token.trim())
            .args(["-ec", script])
            .output()
            .unwrap())
    };
    let is_ready =
        |service: &Value| remotely(service, "curl -sf $REWARM_SERVER/health/ready").0.status.success();
    eventually("three daemons are ready", || {
        services().iter().filter(|service| is_ready(service)).count() == 3
    });
    let daemons = services();
    assert_eq!(remotely(&daemons[0], "./rewarm host list").ok().matches(" ready ").count(), 3);
    let vm = remotely(&daemons[0], "./rewarm vm start app").ok().trim().to_owned();
    remotely(&daemons[1], &format!("./rewarm vm exec {vm} -- sh -c '{MARK}'")).ok();

    let json = |service, command: &str| {
        serde_json::from_str::<Value>(&remotely(service, &format!("./rewarm --json {command}")).ok()).unwrap()
    };
    let host = json(&daemons[2], "vm list")[0]["host"].clone();
    let (owner, others): (Vec<_>, Vec<_>) =
        daemons.iter().partition(|service| json(service, "status")["host"] == host);
    Ran(nomad(&["node", "drain", "-enable", "-yes", owner[0]["NodeID"].as_str().unwrap()]).output().unwrap())
        .ok();
    eventually("the VM runs elsewhere", || {
        let now = json(others[0], "vm list")[0].clone();
        now["state"] == "running" && now["host"] != host
    });
    remotely(others[1], &format!("./rewarm vm exec {vm} -- sh -c \"{IS_MARKED}\"; ./rewarm vm rm {vm}")).ok();

    let pid = json(others[0], "status")["pid"].clone();
    signal(pid.as_u64().unwrap().try_into().unwrap(), SIGTERM);
    eventually("Nomad has started it again", || {
        is_ready(others[0]) && json(others[0], "status")["pid"] != pid
    });
}

#[test]
fn a_kubernetes_api_server_accepts_the_manifests_and_admits_their_pod() {
    let sandbox = Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")));
    let program = |name: &str| sandbox.command(format!("{PEERS}/kubernetes/bin/{name}"));
    let [client, peer, api] = ports().map(|port| format!("127.0.0.1:{port}"));
    let key = rcgen::KeyPair::generate().unwrap();
    sandbox.write("account.pem", &(key.serialize_pem() + &key.public_key_pem()));
    sandbox.write("tokens.csv", "secret,test,1,system:masters\n");
    sandbox.write("rewarm.yaml", include_str!("../../../deploy/kubernetes.yaml"));

    let mut etcd = program("etcd");
    etcd.args(
        ["--listen-client-urls", "--advertise-client-urls"].map(|flag| format!("{flag}=http://{client}")),
    );
    let _etcd = Running::start(&sandbox, "etcd", etcd.arg(format!("--listen-peer-urls=http://{peer}")));
    let mut server = program("kube-apiserver");
    server.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
    ]);
    server.args([
        "--cert-dir=certs",
        "--token-auth-file=tokens.csv",
        "--allow-privileged",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]);
    server.args(["key-file", "signing-key-file"].map(|flag| format!("--service-account-{flag}=account.pem")));
    server.args([format!("--etcd-servers=http://{client}"), api.replace("127.0.0.1:", "--secure-port=")]);
    let _server = Running::start(&sandbox, "api", server.arg("--service-account-issuer=test"));
    let kubectl = |arguments: &str| {
        let mut command = program("kubectl");
        command.args([
            &format!("--server=https://{api}"),
            "--token=secret",
            "--insecure-skip-tls-verify",
            "--namespace=rewarm",
        ]);
        Ran(command.arg("--warnings-as-errors").args(arguments.split(' ')).output().unwrap())
    };
    eventually("the API server is ready", || kubectl("get --raw /readyz").0.status.success());

    has(
        kubectl("apply --validate=strict -f rewarm.yaml").ok(),
        &["daemonset.apps/rewarm created", "service/rewarm created"],
    );
    // No controller runs, so the test makes the pod as one would.
    let set: Value = serde_json::from_str(&kubectl("get daemonset rewarm -o json").ok()).unwrap();
    let pod = serde_json::json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "one" }, "spec": set["spec"]["template"]["spec"] });
    sandbox.write("pod.json", &pod.to_string());
    kubectl("create -f pod.json").ok();
    sandbox.sh("sed -i s/hostPath/hostpath/ rewarm.yaml");
    kubectl("apply --validate=strict -f rewarm.yaml").says(1, &["hostpath"]);
}
