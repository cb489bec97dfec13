//! The switch that turns every fault off.

use std::fs;

use gateway_testkit::*;

use crate::experiments::{await_state, operator_of, propose, start};
use crate::{abort, endless_delay, setup};

on_both_drivers!(
    a_halt_switches_off_every_fault_until_it_is_lifted,
    a_halt_releases_ten_thousand_held_requests,
    a_halt_ends_a_throttle_and_a_hang_and_spares_the_abort_behind_a_delay,
    a_halt_outlasts_a_reload_and_an_upgrade,
);

#[track_caller]
fn switch(gateway: &Gateway, method: &str) {
    let answer = gateway.admin(&format!("{method} /api/halt"));
    assert_eq!(answer.status(), 200, "{answer:?}");
}

#[track_caller]
fn assert_halted(gateway: &Gateway, halted: bool) {
    assert_eq!(
        gateway.statuses("/", 20),
        [(if halted { 200 } else { 503 }, 20)].into()
    );
    assert_eq!(gateway.admin("GET /api/halt").json()["halted"], halted);
    assert_eq!(gateway.metric("halted"), u64::from(halted));
}

fn a_halt_switches_off_every_fault_until_it_is_lifted(setup: Setup) {
    let gateway = setup.start(Routes::main([abort(503)]));
    let drill = "fault: {abort: {http_status: 500}}";
    start(&gateway, "drill", drill);
    switch(&gateway, "POST");
    assert_halted(&gateway, true);
    await_state(&gateway, "drill", "halted");
    assert_eq!(propose(&gateway, "next", drill).status(), 409);
    assert_eq!(
        gateway.metric("faults_skipped_total route=main fault=abort reason=halted"),
        20
    );
    assert_eq!(gateway.metric("faults_injected_total"), 0);

    // The file's faults come back, and the experiment does not.
    switch(&gateway, "DELETE");
    assert_halted(&gateway, false);
    start(&gateway, "next", drill);
}

fn a_halt_releases_ten_thousand_held_requests(setup: Setup) {
    let Some(crowd) = Crowd::of(10_000) else {
        return;
    };
    let gateway = setup.start(Routes::main([endless_delay()]));
    let held = crowd.held_by(&gateway, "/");
    switch(&gateway, "POST");
    for mut client in held {
        assert_eq!(client.response().status(), 200);
        // A close would keep its port from other tests for a minute.
        client.reset();
    }
    assert_eq!(gateway.metric("faults_active"), 0);
}

fn a_halt_ends_a_throttle_and_a_hang_and_spares_the_abort_behind_a_delay(setup: Setup) {
    let origin = Origin::saying(noise(100_000));
    let faults = [
        ("throttle", "throttle: {bytes_per_second: 1}"),
        ("hang", "interrupt: {mode: hang}"),
        ("body-hang", "interrupt: {mode: hang, after_bytes: 10}"),
        ("both", "delay: {duration: 3600}, abort: {http_status: 503}"),
    ];
    let add = |routes: Routes, &(name, keys): &(&str, &str)| {
        routes.route(name, [fault(keys), origin.node()])
    };
    let gateway = setup.start(faults.iter().fold(Routes::default(), add));
    let mut client = Client::h2c(gateway.address);
    let targets = faults.map(|(name, _)| format!("/{name}"));
    let held = targets.each_ref().map(|target| {
        (
            target,
            gateway.begin_get(target),
            client.begin_get(target, &[]),
        )
    });
    gateway.await_metric("faults_active", 8);
    switch(&gateway, "POST");
    for (target, mut http1, http2) in held {
        for answer in [http1.response(), http2.response().unwrap()] {
            assert!(answer.body == noise(100_000), "{target}: {answer:?}");
        }
    }
}

fn a_halt_outlasts_a_reload_and_an_upgrade(setup: Setup) {
    let gateway = setup.start(Routes::main([abort(503)]));
    switch(&gateway, "POST");
    let seen = gateway.under_load("/", |load| {
        gateway.reload(Routes::main([abort(503).with("mark: true")]));
        load.advance(50);
        gateway.upgrade();
        assert_eq!(gateway.exit_code(), 0);
        load.advance(50);
    });
    assert_eq!(Vec::from_iter(seen.keys().copied()), [200]);
    assert_halted(&gateway, true);
    switch(&gateway, "DELETE");
    assert_halted(&gateway, false);
}

#[test]
fn a_halt_outlasts_a_restart_only_with_a_state_dir() {
    for (setup, is_kept) in [(setup(), false), (setup().system("state_dir: state"), true)] {
        // Each gateway is killed as soon as it has answered.
        switch(&setup.start(Routes::main([abort(503)])), "POST");
        assert_halted(&setup.launch(), is_kept);
        switch(&setup.launch(), "DELETE");
        assert_halted(&setup.launch(), false);
    }
}

#[test]
fn an_unreadable_state_file_starts_it_halted_and_says_why() {
    let setup = setup().system("state_dir: state");
    switch(&setup.start(Routes::main([abort(503)])), "POST");
    let file = "state/halt.json";
    let mut from_the_future: Value = fs::read_to_string(setup.path(file))
        .unwrap()
        .parse()
        .unwrap();
    from_the_future["version"] = json!(from_the_future["version"].as_u64().unwrap() + 1);
    from_the_future["halted"] = json!(false);
    for content in ["", "{\"vers", &from_the_future.to_string()] {
        let gateway = setup.write(file, content).launch();
        assert_halted(&gateway, true);
        gateway.log.wait_for(file);
        assert!(
            gateway.admin("GET /api/halt").json()["reason"]
                .as_str()
                .unwrap()
                .contains(file)
        );
        switch(&gateway, "DELETE");
    }
    assert_halted(&setup.launch(), false);
}

#[test]
fn the_commands_halt_and_resume() {
    let gateway = setup().start(Routes::main([abort(503)]));
    for (command, halted) in [("halt", true), ("halt", true), ("resume", false)] {
        operator_of(&gateway).run(&[command]).expect(0, &[]);
        assert_halted(&gateway, halted);
    }
}
