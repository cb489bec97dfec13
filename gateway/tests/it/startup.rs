//! Which files and ports a start accepts, and what it says about the others.

use std::fs::{self, File};

use gateway_testkit::*;

use crate::{abort, setup};

const GOOD: &str = "\
routes:
  - {name: api, policy: chaos}
policies:
  - name: chaos
    nodes:
      - {id: listener, type: listener}
      - id: fault
        type: fault-injection
        config:
          abort:
            http_status: 503
            percentage: 100
      - {id: client, type: client}
    edges:
      - {from: listener.out, to: fault.in}
      - {from: fault.success, to: client.in}
      - {from: fault.error, to: client.in}
";

#[test]
fn every_error_of_both_files_is_reported_with_its_place_before_a_port_is_bound() {
    let taken = Origin::echo();
    let setup = setup();
    let system = format!(
        "listener: {{bind: 127.0.0.1, port: {}}}\nruntime:\n  wrokers: 2\n",
        taken.port
    );
    let routes = GOOD
        .replace("percentage", "percentge")
        .replace("503", "99")
        .replace("fault.error", "fault.eror");
    let run = setup
        .write("config/system.yaml", system)
        .write("config/gateway.yaml", routes)
        .run(&[]);
    run.expect(1, &["system.yaml:3:3", "workers"]);
    run.expect(
        1,
        &[
            "gateway.yaml:12:13",
            "percentage",
            "gateway.yaml:11:",
            "policies[chaos].nodes[fault].abort.http_status",
        ],
    );
    run.expect(1, &["gateway.yaml:17:", "eror"]);
    assert!(!run.stderr.contains("in use"), "{run:?}");
}

#[test]
fn a_bad_file_exits_with_1_and_its_cause() {
    let with_vars = |vars: &str| GOOD.replace("percentage: 100", &format!("vars: {vars}"));
    let setup = setup();
    for (file, cause) in [
        ("routes: [\n".to_owned(), "gateway.yaml:"),
        ("\0\u{1}binary".to_owned(), "gateway.yaml"),
        (format!("{GOOD}routes: []\n"), "routes"),
        (GOOD.replace("policy: chaos", "policy: choas"), "chaos"),
        (
            GOOD.replace("fault-injection", "fault_injection"),
            "fault-injection",
        ),
        (
            GOOD.replace(
                "fault.success, to: client.in",
                "fault.success, to: fault.in",
            ),
            "cycle",
        ),
        (GOOD.replace("100", "0.5"), "per_million"),
        (
            GOOD.replace("100", "1\n            per_million: 5"),
            "per_million",
        ),
        (
            GOOD.replace("percentage: 100", "first: 1\n            every: 2"),
            "every",
        ),
        (
            GOOD.replace("abort:", "delay: {min: 2, max: 1}\n          abort:"),
            "min",
        ),
        (
            GOOD.replace("abort:", "delay: {p50: 2, p99: 1}\n          abort:"),
            "p99",
        ),
        (
            GOOD.replace("abort:", "packet_loss: {loss: 5}\n          abort:"),
            "eBPF",
        ),
        (with_vars("[[uri, '~~', '(']]"), "regex"),
        (with_vars("[[uri, != , a]]"), "quote"),
    ] {
        setup.write_config(file).run(&[]).expect(1, &[cause]);
    }
}

#[test]
fn runaway_aliases_are_refused_by_name() {
    let aliases: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1))
        .collect();
    setup()
        .write_config(format!("a0: &a0 [x]\n{aliases}"))
        .run(&[])
        .expect(1, &["gateway.yaml:", "alias"]);
}

#[test]
fn a_missing_or_huge_file_is_named() {
    let setup = setup();
    setup.write_config(GOOD);
    setup
        .run(&["--gateway-config", "absent.yaml"])
        .expect(1, &["absent.yaml"]);
    setup
        .run(&["--system-config", "absent.yaml"])
        .expect(1, &["absent.yaml"]);
    File::create(setup.path("huge.yaml"))
        .unwrap()
        .set_len(65 << 20)
        .unwrap();
    setup
        .run(&["--gateway-config", "huge.yaml"])
        .expect(1, &["huge.yaml", "64 MiB"]);
}

#[test]
fn an_empty_password_is_refused_and_a_secret_is_never_shown() {
    setup()
        .system("admin: {password: ''}")
        .write_config(GOOD)
        .run(&[])
        .expect(1, &["password"]);
    let setup = setup()
        .env("SECRET", "hunter2")
        .system("admin: {pasword: hunter2, port: '${SECRET}'}");
    let run = setup.write_config(GOOD).run(&[]);
    assert!(
        !run.expect(1, &["admin.port", "password"])
            .stderr
            .contains("hunter2"),
        "{run:?}"
    );
}

#[test]
fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
    let file = format!(
        "\u{feff}{}",
        GOOD.replace("503", "${STATUS:-500}").replace('\n', "\r\n")
    );
    assert_eq!(
        setup().env("STATUS", 418).start(file).get("/").status(),
        418
    );
}

#[test]
fn a_port_in_use_is_named_even_if_another_gateway_has_it() {
    let first = setup().start(Routes::main([abort(418)]));
    for (section, address) in [
        ("listener", first.address),
        ("admin", first.admin_address.unwrap()),
    ] {
        let second = setup().system(&format!("{section}: {{port: {}}}", address.port()));
        second
            .write_config(GOOD)
            .run(&[])
            .expect(1, &[&address.to_string(), "in use"]);
    }
    assert_eq!(first.statuses("/", 50), [(418, 50)].into());
}

#[test]
fn with_no_admin_section_there_is_no_admin_port() {
    let gateway = setup().system("admin: null").start(GOOD);
    assert_eq!(
        (gateway.admin_address, gateway.get("/").status()),
        (None, 503)
    );
}

#[test]
fn each_worker_is_a_thread_and_may_be_pinned() {
    let gateway = setup()
        .system("runtime: {workers: 3, pin_cpus: true}")
        .start(GOOD);
    let threads = fs::read_dir(format!("/proc/{}/task", gateway.pid())).unwrap();
    let statuses =
        threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).ok());
    let workers = Vec::from_iter(statuses.filter(|status| status.starts_with("Name:\tworker-")));
    assert_eq!(workers.len(), 3);
    for status in workers {
        let cpus = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:\t"))
            .unwrap();
        assert!(cpus.parse::<u32>().is_ok(), "{cpus}");
    }
}

#[test]
fn the_log_can_be_text_and_rust_log_overrides_its_level() {
    let setup = setup()
        .system("logging: {format: text, level: error}")
        .env("RUST_LOG", "info");
    let (_process, log) = setup.write_config(GOOD).spawn(&[]);
    let line = log.wait_for("serving");
    assert!(
        line.contains("INFO") && line.contains("workers=2"),
        "{line}"
    );
}
