use super::*;

const HOST_ADDRESSES: [Ipv4Addr; 3] =
    [Ipv4Addr::new(192, 168, 1, 20), Ipv4Addr::new(44, 0, 0, 20), Ipv4Addr::new(169, 254, 0, 20)];

fn patterns(texts: &[&str]) -> Vec<HostPattern> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn operator(listed: &[&str]) -> Policy {
    Policy { listed_private_only: true, allow_private: patterns(listed), ..Policy::default() }
}

fn recipe(listed: &[&str]) -> Policy {
    Policy::default().narrowed(Level::Recipe, Some(patterns(listed)))
}

fn check(policy: &Policy, destination: &str, names: &[&str]) -> Result<SocketAddrV4, Denial> {
    let names: Vec<_> = names.iter().map(|name| HostName::parse(name).unwrap()).collect();
    policy.check_connection(destination.parse().unwrap(), &Vec::from_iter(&names), &HOST_ADDRESSES)
}

fn allows(policy: &Policy, destination: &str, names: &[&str]) -> bool {
    check(policy, destination, names).is_ok()
}

#[test]
fn public_addresses_next_to_private_ranges_are_dialled_as_given() {
    let addresses = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
                     192.0.1.0 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255";
    for address in addresses.split(' ') {
        let destination = format!("{address}:22");
        assert_eq!(check(&operator(&[]), &destination, &[]), Ok(destination.parse().unwrap()));
    }
}

#[test]
fn private_addresses_open_only_to_an_operators_build_on_web_ports_and_once_resolved() {
    let build = Policy { finder: Some(MirrorFinder::default()), ..Policy::default() };
    let addresses = "10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 172.16.0.0 172.31.255.255 192.0.0.1 \
                     192.0.2.1 192.88.99.1 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.1 \
                     203.0.113.1 240.0.0.1";
    for address in addresses.split(' ') {
        for (port, is_web) in [(80, true), (443, true), (22, false), (8080, false)] {
            let destination = format!("{address}:{port}");
            assert_eq!(allows(&build, &destination, &["mirror.test"]), is_web, "{destination}");
            assert!(!allows(&build, &destination, &[]), "{destination}");
            assert!(!allows(&Policy::default(), &destination, &["mirror.test"]), "{destination}");
            assert!(!allows(&operator(&[]), &destination, &["mirror.test"]), "{destination}");
        }
    }
}

#[test]
fn a_private_entry_opens_its_port_or_else_the_web_ports() {
    let policy = operator(&["*.corp.test", "db.test:5432", "10.0.0.9"]);
    assert!(allows(&policy, "10.0.0.5:443", &["other.test", "mirror.corp.test"]));
    assert!(!allows(&policy, "10.0.0.5:22", &["mirror.corp.test"]));
    assert!(allows(&policy, "10.0.0.6:5432", &["db.test"]));
    assert!(!allows(&policy, "10.0.0.6:443", &["db.test"]));
    assert!(!allows(&policy, "10.0.0.6:5432", &[]));
    assert!(allows(&policy, "10.0.0.9:80", &[]));
    assert!(!allows(&policy, "10.0.0.9:22", &[]));
}

#[test]
fn the_host_opens_only_to_a_literal_address_with_a_port() {
    for address in
        ["127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "10.213.77.1", "192.168.1.20", "44.0.0.20"]
    {
        let destination = format!("{address}:80");
        assert!(!allows(&Policy::default(), &destination, &["self.test"]), "{address}");
        let near_misses = operator(&["self.test", "self.test:80", address, &format!("{address}:81")]);
        assert!(!allows(&near_misses, &destination, &["self.test"]), "{address}");
        assert!(allows(&operator(&[&destination]), &destination, &[]), "{address}");
    }
}

#[test]
fn the_gateway_stands_for_the_hosts_loopback() {
    let dialled = check(&operator(&["10.213.77.1:5432"]), "10.213.77.1:5432", &[]);
    assert_eq!(dialled, Ok("127.0.0.1:5432".parse().unwrap()));
}

#[test]
fn nothing_opens_link_local_multicast_or_broadcast_addresses() {
    for destination in ["169.254.169.254:80", "169.254.0.20:80", "224.0.0.1:80", "255.255.255.255:80"] {
        let listed = [destination, "name.test"];
        let policy = Policy { allow_private: patterns(&listed), ..recipe(&listed) };
        assert!(!allows(&policy, destination, &["name.test"]), "{destination}");
    }
}

#[test]
fn no_name_opens_a_metadata_service() {
    for destination in ["100.100.100.200:80", "168.63.129.16:80", "192.0.0.192:80"] {
        assert!(!allows(&Policy::default(), destination, &["name.test"]), "{destination}");
        assert!(!allows(&operator(&["name.test:80"]), destination, &["name.test"]), "{destination}");
        assert!(allows(&operator(&[destination]), destination, &[]), "{destination}");
    }
}

#[test]
fn the_recipes_list_narrows() {
    let policy = recipe(&["git.test", "*.files.test:443", "44.0.0.9"]);
    assert!(allows(&policy, "44.0.0.1:22", &["git.test"]));
    assert!(allows(&policy, "44.0.0.1:443", &["a.files.test"]));
    assert!(allows(&policy, "44.0.0.9:25", &[]));
    assert!(!allows(&policy, "44.0.0.1:80", &["a.files.test"]));
    assert!(!allows(&policy, "44.0.0.1:22", &[]));
    assert!(!allows(&recipe(&[]), "44.0.0.1:443", &["git.test"]));
    let both = Policy { allow_private: patterns(&["10.0.0.5"]), ..policy };
    assert!(!allows(&both, "10.0.0.5:443", &[]));
}

#[test]
fn the_recipes_list_never_widens() {
    for destination in ["10.0.0.5:5432", "10.213.77.1:80", "192.168.1.20:80", "168.63.129.16:80"] {
        assert!(!allows(&recipe(&[destination, "name.test"]), destination, &["name.test"]), "{destination}");
    }
}

#[test]
fn every_level_must_list_a_destination_and_the_one_that_does_not_is_named() {
    let policy = Policy::default()
        .narrowed(Level::Daemon, Some(patterns(&["*.a.test", "b.test:443"])))
        .narrowed(Level::Recipe, Some(patterns(&["x.a.test", "y.a.test", "b.test", "c.test"])))
        .narrowed(Level::Lease, Some(patterns(&["x.a.test", "z.a.test", "b.test", "c.test"])));
    assert!(allows(&policy, "44.0.0.1:22", &["x.a.test"]) && allows(&policy, "44.0.0.1:443", &["b.test"]));
    assert!(!allows(&policy, "44.0.0.1:22", &["b.test"]));
    for (name, remedy) in
        [("c.test", "in config.toml"), ("z.a.test", "in rewarm.toml"), ("y.a.test", "with `--allow y.a.test")]
    {
        let lookup = policy.check_lookup(&HostName::parse(name).unwrap()).unwrap_err();
        for denial in [lookup, check(&policy, "44.0.0.1:443", &[name]).unwrap_err()] {
            assert!(denial.to_string().contains(remedy), "{denial}");
        }
    }
}

#[test]
fn a_repositorys_rules_replace_the_daemons_list_and_add_private_hosts() {
    let daemon = operator(&["mirror.test"]).narrowed(Level::Daemon, Some(patterns(&["a.test"])));
    let policy = daemon.clone().for_repository(Rules {
        allow: Some(patterns(&["b.test", "db.test", "mirror.test"])),
        allow_private: patterns(&["db.test:5432"]),
        ..Rules::default()
    });
    for (destination, name) in [("44.0.0.1:443", "b.test"), ("10.0.0.5:5432", "db.test")] {
        assert!(allows(&policy, destination, &[name]) && !allows(&daemon, destination, &[name]), "{name}");
        assert!(!allows(&policy.clone().narrowed(Level::Lease, Some(Vec::new())), destination, &[name]));
    }
    assert!(allows(&policy, "10.0.0.6:443", &["mirror.test"]));
    assert!(!allows(&policy, "44.0.0.1:443", &["a.test"]) && !allows(&policy, "10.0.0.5:22", &["db.test"]));
    assert_eq!(daemon.clone().for_repository(Rules::default()), daemon);
}

#[test]
fn a_denial_says_what_to_add_and_where() {
    let line = |policy, destination, names| check(policy, destination, names).unwrap_err().to_string();
    let (default, closed) = (Policy::default(), recipe(&[]));
    assert_eq!(
        line(&default, "10.0.0.5:5432", &["db.test"]),
        "denied a connection to db.test:5432 (10.0.0.5): the address is private; \
         to allow it, add \"db.test:5432\" to `allow_private` under [network] in config.toml"
    );
    assert_eq!(
        line(&default, "192.168.1.20:80", &["self.test"]),
        "denied a connection to self.test:80 (192.168.1.20): the address is the host's own; \
         to allow it, add \"192.168.1.20:80\" to `allow_private` under [network] in config.toml"
    );
    assert_eq!(
        line(&closed, "44.0.0.1:22", &[]),
        "denied a connection to 44.0.0.1:22: the recipe does not list it; \
         to allow it, add \"44.0.0.1:22\" to `allow` under [network] in rewarm.toml"
    );
    assert_eq!(
        line(&closed, "169.254.0.1:80", &[]),
        "denied a connection to 169.254.0.1:80: the address is link-local; no setting allows it"
    );
}

#[test]
fn the_log_keeps_the_first_distinct_denials() {
    let denial = |port| check(&Policy::default(), &format!("10.0.0.5:{port}"), &[]).unwrap_err();
    let log = DenialLog::default();
    for port in 1..1000 {
        log.record(denial(port));
        log.record(denial(1));
    }
    assert_eq!(log.all(), (1..=128).map(denial).collect::<Vec<_>>());
}
