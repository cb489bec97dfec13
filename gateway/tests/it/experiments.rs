//! Faults laid on a route for a while.

use gateway_testkit::*;

use crate::{abort, setup};

on_both_drivers!(
    an_experiment_ends_by_itself_and_its_held_requests_go_on,
    stopping_one_releases_its_requests_and_no_others,
    a_budget_is_exact_across_workers,
    real_errors_trip_it_and_injected_ones_do_not,
    a_report_sets_the_faulted_beside_the_spared,
    the_phase_decides_whether_the_origin_does_its_work,
    it_outlasts_a_reload_and_an_upgrade_but_not_a_restart,
    a_budget_is_not_overspent_through_an_upgrade,
);

/// Asks for an experiment that lasts an hour on the route `main`, unless `keys` say otherwise.
pub fn propose(gateway: &Gateway, name: &str, keys: &str) -> Message {
    let mut experiment = json!({"name": name, "route": "main", "ttl": "1h"});
    experiment
        .as_object_mut()
        .unwrap()
        .append(yaml(keys).as_object_mut().unwrap());
    gateway.admin_json("POST /api/experiments", &experiment)
}

#[track_caller]
pub fn start(gateway: &Gateway, name: &str, keys: &str) {
    let answer = propose(gateway, name, keys);
    assert_eq!(answer.status(), 201, "{answer:?}");
}

pub fn report(gateway: &Gateway, name: &str) -> Value {
    gateway
        .admin(&format!("GET /api/experiments/{name}"))
        .json()
}

#[track_caller]
pub fn await_state(gateway: &Gateway, name: &str, state: &str) {
    eventually_eq(json!(state), || report(gateway, name)["state"].take());
}

fn an_experiment_ends_by_itself_and_its_held_requests_go_on(setup: Setup) {
    let origin = Origin::saying("real");
    let gateway = setup.start(Routes::main([origin.node()]));
    let (answer, took) = timed(|| {
        start(
            &gateway,
            "slow",
            "ttl: 1.5, fault: {delay: {duration: 3600}}",
        );
        gateway.get("/")
    });
    assert!(took >= ms(1400), "{took:?}");
    assert_eq!(
        (answer.outcome(), answer.header("x-fault-injected")),
        ((200, "real"), Some("delay"))
    );
    await_state(&gateway, "slow", "expired");
    assert_eq!(gateway.get("/").header("x-fault-injected"), None);
    // The name is free again.
    start(&gateway, "slow", "fault: {abort: {http_status: 503}}");
    assert_eq!(gateway.get("/").status(), 503);
}

fn stopping_one_releases_its_requests_and_no_others(setup: Setup) {
    let origin = Origin::saying(noise(50_000));
    let routes = Routes::default()
        .route("other", [crate::endless_delay()])
        .matching("main", "", [origin.node()]);
    let gateway = setup.start(routes);
    let mut bystander = gateway.begin_get("/other");
    for fault in [
        "delay: {duration: 3600}",
        "interrupt: {mode: hang, after_bytes: 9}",
        "throttle: {bytes_per_second: 1}",
    ] {
        start(&gateway, "drill", &format!("fault: {{{fault}}}"));
        let mut held = gateway.begin_get("/");
        gateway.await_metric("faults_active route=main", 1);
        assert_eq!(gateway.admin("DELETE /api/experiments/drill").status(), 200);
        assert!(held.response().body == noise(50_000), "{fault}");
        assert_eq!(report(&gateway, "drill")["state"], "stopped");
        gateway.await_metric("faults_active route=main", 0);
    }
    assert!(bystander.is_silent_for(ms(50)));
}

fn a_budget_is_exact_across_workers(setup: Setup) {
    let gateway = setup
        .system("runtime: {workers: 4}")
        .start(Routes::main([]));
    start(
        &gateway,
        "budget",
        "fault: {abort: {http_status: 503}}, stop: {max_injected: 137}",
    );
    assert_eq!(gateway.statuses("/", 1000), [(200, 863), (503, 137)].into());
    await_state(&gateway, "budget", "tripped");
    let report = report(&gateway, "budget");
    assert_eq!(
        [&report["injected"], &report["faulted"]["requests"]],
        [137, 137]
    );
    assert!(
        report["reason"].as_str().unwrap().contains("137"),
        "{report}"
    );
    assert_eq!(
        gateway.metric("faults_injected_total route=main fault=abort"),
        137
    );
}

fn real_errors_trip_it_and_injected_ones_do_not(setup: Setup) {
    let origin = Origin::scripted(|request, wire| {
        wire.reply(
            if request.target() == "/failing" {
                500
            } else {
                200
            },
            &[],
            "",
        )
    });
    let from_the_file = abort(502).with("abort: {vars: [[uri, '==', /file]]}");
    let gateway = setup.start(Routes::main([from_the_file, origin.node()]));
    let keys = "fault: {abort: {http_status: 503, vars: [[uri, '==', /drill]]}}, stop: {real_error_percent: 20}";
    start(&gateway, "guarded", keys);
    assert_eq!(gateway.statuses("/drill", 100), [(503, 100)].into());
    assert_eq!(gateway.statuses("/file", 100), [(502, 100)].into());
    // One short of the twenty that a verdict takes.
    gateway.statuses("/failing", 19);
    std::thread::sleep(ms(1000));
    assert_eq!(report(&gateway, "guarded")["state"], "running");

    gateway.statuses("/failing", 20);
    await_state(&gateway, "guarded", "tripped");
    eventually_eq(200, || gateway.get("/drill").status());
}

fn a_report_sets_the_faulted_beside_the_spared(setup: Setup) {
    let gateway = setup.start(Routes::main([]));
    let gate = "every: 4, vars: [[arg_in, '==', '1']]";
    start(
        &gateway,
        "compare",
        &format!(
            "fault: {{delay: {{duration: 50ms, {gate}}}, abort: {{http_status: 503, {gate}}}}}"
        ),
    );
    // One at a time, so that both faults take the same requests for their fourth.
    let mut client = gateway.connect();
    for _ in 0..40 {
        client.get("/?in=1");
    }
    gateway.statuses("/?in=0", 25);
    eventually_eq(json!([[10, 10], [30, 0]]), || {
        let report = report(&gateway, "compare");
        json!(
            ["faulted", "control"]
                .map(|group| [&report[group]["requests"], &report[group]["errors"]])
        )
    });
    let report = report(&gateway, "compare");
    let [faulted, control] =
        ["faulted", "control"].map(|group| report[group]["p50_seconds"].as_f64().unwrap());
    // A histogram's bucket may start a little below the delay.
    assert!(faulted >= 0.045 && control < faulted, "{report}");
    assert!(report["faulted"]["p99_seconds"].as_f64().unwrap() >= faulted);
}

fn the_phase_decides_whether_the_origin_does_its_work(setup: Setup) {
    let origin = Origin::saying("real");
    let gateway = setup
        .env("SECRET", "hunter2")
        .start(Routes::main([origin.node()]));
    for (phase, forwarded) in [("request", 0), ("response", 1)] {
        start(
            &gateway,
            phase,
            &format!(
                "phase: {phase}, fault: {{abort: {{http_status: 503, body: 'lost${{SECRET}}'}}}}"
            ),
        );
        // It bypasses the policy's catch-all, and reads nothing from the environment.
        let answer = gateway.get("/");
        assert_eq!(
            (answer.outcome(), answer.header("x-origin")),
            ((503, "lost"), None)
        );
        assert_eq!(origin.request_count(), forwarded);
        gateway.admin(&format!("DELETE /api/experiments/{phase}"));
    }
}

fn it_outlasts_a_reload_and_an_upgrade_but_not_a_restart(setup: Setup) {
    let setup = setup.system("state_dir: state");
    let gateway = setup.start(Routes::main([]));
    start(
        &gateway,
        "lasting",
        "fault: {abort: {http_status: 503}}, stop: {max_injected: 30}",
    );
    start(&gateway, "quiet", "fault: {delay: {duration: 0}}");
    assert_eq!(gateway.statuses("/", 10), [(503, 10)].into());
    gateway.reload(Routes::default().route("new", []).matching("main", "", []));
    assert_eq!(gateway.statuses("/", 10), [(503, 10)].into());
    assert_eq!(gateway.get("/new").status(), 200);
    gateway.upgrade();
    assert_eq!(gateway.exit_code(), 0);
    assert_eq!(report(&gateway, "lasting")["state"], "running");
    assert_eq!(gateway.statuses("/", 50), [(200, 40), (503, 10)].into());
    eventually_eq(json!(30), || {
        report(&gateway, "lasting")["faulted"]["requests"].take()
    });

    drop(gateway);
    assert_eq!(setup.launch().get("/").header("x-fault-injected"), None);
}

fn a_budget_is_not_overspent_through_an_upgrade(setup: Setup) {
    let gateway = setup.start(Routes::main([]));
    start(
        &gateway,
        "budget",
        "fault: {abort: {http_status: 503}}, stop: {max_injected: 3000}",
    );
    let seen = gateway.under_load("/", |load| {
        load.advance(100);
        gateway.upgrade();
        assert_eq!(gateway.exit_code(), 0);
        await_state(&gateway, "budget", "tripped");
    });
    assert_eq!(seen[&503], 3000);
}

#[test]
fn a_bad_experiment_gets_every_error_and_starts_nothing() {
    let gateway = setup().start(Routes::main([]));
    let all_wrong = "route: mian, ttl: soon, phase: later, fault: {abort: {http_status: 99, percentge: 1}}, stop: {max_injected: -1}";
    let answer = propose(&gateway, "bad", all_wrong);
    assert_eq!(answer.status(), 400);
    let errors = answer.json()["errors"].take();
    for path in [
        "route",
        "ttl",
        "phase",
        "fault.abort.http_status",
        "fault.abort.percentge",
        "stop.max_injected",
    ] {
        assert!(
            errors
                .as_array()
                .unwrap()
                .iter()
                .any(|error| error["path"] == path),
            "no {path} in {errors:#}"
        );
    }
    let good = "fault: {abort: {http_status: 503}}";
    for keys in [
        "ttl: null",
        "ttl: 0",
        "ttl: 1e99",
        "name: ''",
        "stop: {real_error_percent: 101}",
        "stpo: {}",
    ] {
        assert_eq!(
            propose(&gateway, "bad", &format!("{good}, {keys}")).status(),
            400,
            "{keys}"
        );
    }
    for keys in ["", "fault: {}", "fault: {packet_loss: {loss: 5}}"] {
        assert_eq!(propose(&gateway, "bad", keys).status(), 400, "{keys}");
    }
    assert_eq!(gateway.admin("GET /api/experiments").json(), json!([]));
    assert_eq!(gateway.admin("DELETE /api/experiments/bad").status(), 404);
    assert_eq!(gateway.get("/").status(), 200);

    start(&gateway, "twice", good);
    assert_eq!(
        propose(&gateway, "twice", "fault: {abort: {http_status: 500}}").status(),
        409
    );
    assert_eq!(gateway.get("/").status(), 503);
}

#[test]
fn the_last_hundred_reports_are_kept() {
    let gateway = setup().start(Routes::main([]));
    for n in 0..105 {
        start(&gateway, &format!("e{n}"), "fault: {delay: {duration: 0}}");
        gateway.admin(&format!("DELETE /api/experiments/e{n}"));
    }
    let reports = gateway.admin("GET /api/experiments").json();
    assert_eq!(reports.as_array().unwrap().len(), 100);
    assert_eq!([&reports[0]["name"], &reports[99]["name"]], ["e104", "e5"]);
}

/// Runs commands that are pointed at this gateway and logged in.
pub fn operator_of(gateway: &Gateway) -> Setup {
    let url = format!("http://{}", gateway.admin_address.unwrap());
    setup()
        .env("GATEWAY_ADMIN_URL", url)
        .env("ADMIN_USER", ADMIN_USER)
        .env("ADMIN_PASSWORD", ADMIN_PASSWORD)
}

#[test]
fn the_commands_start_show_watch_and_stop_one() {
    let gateway = setup().start(Routes::main([]));
    let operator = operator_of(&gateway);
    let run = |line: &str| operator.run(&Vec::from_iter(line.split(' ')));
    run("experiment start a/drill --route main --for 10m --abort 503 --every 2 --max 500 --stop-on-errors 5%").expect(0, &[]);
    assert_eq!(gateway.statuses("/", 74), [(200, 37), (503, 37)].into());
    assert_eq!(report(&gateway, "a%2Fdrill")["stop"]["max_injected"], 500);
    run("experiment list").expect(0, &["a/drill", "main", "running"]);
    run("experiment stop a/drill").expect(0, &[]);
    run("experiment show a/drill").expect(0, &["stopped", "faulted", "control", "37"]);
    assert_eq!(gateway.statuses("/", 4), [(200, 4)].into());

    run("experiment start brief --route main --for 500ms --delay 1ms").expect(0, &[]);
    run("experiment watch brief").expect(0, &["expired"]);

    run("experiment show absent").expect(1, &["absent"]);
    run("experiment start x --route mian --for 1m --abort 503").expect(1, &["mian", "main"]);
    run("experiment start x --route main --abort 503").expect(2, &["--for"]);
    run("experiment start x --route main --for 1m --abort 503@5% --key cookie_user")
        .expect(2, &["--key", "no variable"]);
    run("experiment start x --route main --for 1m --abort 503 --max 0").expect(2, &["--max"]);
}

#[test]
fn the_commands_say_why_they_cannot_get_in() {
    let (gateway, dead) = (setup().start(Routes::main([])), ClosedPort::default());
    let operator = operator_of(&gateway);
    let url = format!("http://127.0.0.1:{}", dead.port);
    operator
        .run(&["experiment", "list", "--admin", &url])
        .expect(1, &[&url]);
    operator
        .env("ADMIN_PASSWORD", "wrong")
        .run(&["halt"])
        .expect(1, &["ADMIN_PASSWORD"]);
    assert_eq!(gateway.metric("halted"), 0);
}
