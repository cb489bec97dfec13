//! Changing routes and policies while serving.

use std::fs;
use std::os::unix::fs::symlink;

use gateway_testkit::*;

use crate::abort;

on_both_drivers!(
    twenty_reloads_under_load_lose_no_request_and_no_count,
    every_way_of_saving_the_file_is_noticed,
    a_bad_or_empty_file_changes_nothing,
    a_request_in_flight_finishes_as_it_began,
);

fn answering(status: u16) -> String {
    Routes::main([abort(status)]).to_string()
}

fn twenty_reloads_under_load_lose_no_request_and_no_count(setup: Setup) {
    let origin = Origin::saying("real");
    let version = |n: u16| {
        let faults = fault(&format!(
            "delay: {{duration: 1ms}}, abort: {{http_status: {}, percentage: 50}}",
            500 + n % 2
        ));
        let others = (0..n % 3).fold(Routes::default(), |routes, k| {
            routes.route(&format!("r{k}"), [abort(418)])
        });
        others.matching("main", "", [faults, origin.node()])
    };
    let gateway = setup.system("ebpf: {mode: auto}").start(version(0));
    let seen = gateway.under_load("/", |load| {
        for n in 1..=20 {
            gateway.reload(version(n));
            load.advance(40);
        }
    });
    assert_eq!(Vec::from_iter(seen.keys().copied()), [200, 500, 501]);
    let metrics = gateway.metrics();
    for (status, &count) in &seen {
        assert_eq!(
            metrics.sum(&format!("requests_total route=main status={status}")),
            count
        );
    }
    assert_eq!(
        metrics.sum("faults_injected_total fault=abort"),
        seen[&500] + seen[&501]
    );
    assert_eq!(
        metrics.sum("faults_injected_total fault=delay"),
        seen.values().sum::<u64>()
    );
    assert_eq!(origin.request_count() as u64, seen[&200]);
}

fn every_way_of_saving_the_file_is_noticed(setup: Setup) {
    let gateway = setup.start(answering(500));
    let (file, mut client) = (setup.path("config/gateway.yaml"), gateway.connect());
    let mut becomes = |status| eventually_eq(status, || client.get("/").status());
    fs::write(&file, answering(501)).unwrap();
    becomes(501);
    setup.write("config/gateway.yaml", answering(502));
    becomes(502);

    // Kubernetes links the file into `..data`, and swaps that link for one to a new directory.
    fs::remove_file(&file).unwrap();
    symlink("..data/gateway.yaml", &file).unwrap();
    for status in [503, 504] {
        fs::create_dir(setup.path(&format!("config/..{status}"))).unwrap();
        setup.write(
            &format!("config/..{status}/gateway.yaml"),
            answering(status),
        );
        symlink(format!("..{status}"), setup.path("config/..next")).unwrap();
        fs::rename(setup.path("config/..next"), setup.path("config/..data")).unwrap();
        becomes(status);
    }
}

fn a_bad_or_empty_file_changes_nothing(setup: Setup) {
    let gateway = setup.start(answering(503));
    let half_good =
        Routes::main([abort(500)]).route("bad", [abort(500).with("abort: {percentge: 1}")]);
    setup.write("config/gateway.yaml", half_good);
    assert!(gateway.log.wait_for("percentge").contains("gateway.yaml:"));
    for (file, cause) in [
        ("routes: [", "gateway.yaml:"),
        ("", "empty"),
        ("# nothing\n", "empty"),
    ] {
        setup.write("config/gateway.yaml", file);
        let answer = gateway.admin("POST /api/config/reload");
        assert!(
            answer.status() == 500 && answer.json()["error"].as_str().unwrap().contains(cause),
            "{answer:?}"
        );
        assert_eq!(gateway.get("/").status(), 503);
    }
    assert!(gateway.metric("config_reloads_total") >= 4);
    gateway.reload(answering(504));
    assert_eq!(gateway.get("/").status(), 504);
}

fn a_request_in_flight_finishes_as_it_began(setup: Setup) {
    // Its walk waits for the form, and so for this test.
    let on_form = abort(503).with("abort: {body: $route_name, vars: [[post_arg_a, '==', '1']]}");
    let gateway = setup.start(Routes::default().matching(
        "old",
        "",
        [fault("delay: {duration: 0}"), on_form],
    ));
    let mut client = gateway.connect();
    client.send(request(
        "POST /",
        &[
            "content-type: application/x-www-form-urlencoded",
            "content-length: 3",
        ],
        "",
    ));
    gateway.await_metric("faults_injected_total fault=delay", 1);
    gateway.reload(answering(418));
    assert_eq!(client.ask("a=1").outcome(), (503, "old"));
    assert_eq!(client.get("/").status(), 418);
}
