//! The gates that must agree across workers, reloads and processes.

use gateway_testkit::*;

use crate::{abort, endless_delay};

on_both_drivers!(
    a_percentage_takes_about_its_share_and_is_counted_exactly,
    first_and_every_are_exact_across_workers,
    counts_restart_only_when_their_node_changes,
    max_active_lets_the_rest_pass,
    keys_and_seeds_draw_the_same_in_every_process,
    fault_headers_are_stripped_even_from_a_caller_that_is_not_let_in,
);

fn a_percentage_takes_about_its_share_and_is_counted_exactly(setup: Setup) {
    let gateway = setup.start(Routes::main([abort(503).with("abort: {percentage: 30}")]));
    let aborted = gateway.statuses("/", 2000)[&503];
    // Seven standard deviations either way.
    assert!((455..745).contains(&aborted), "{aborted}");
    assert_eq!(gateway.metric("faults_injected_total fault=abort"), aborted);
    assert_eq!(gateway.metric("faults_eligible_total fault=abort"), 2000);
}

fn first_and_every_are_exact_across_workers(setup: Setup) {
    let routes = Routes::default()
        .route("first", [abort(503).with("abort: {first: 137}")])
        .route("every", [abort(503).with("abort: {every: 7}")])
        .route(
            "keyed",
            [abort(503).with("abort: {first: 2, key: $arg_user}")],
        );
    let gateway = setup.system("runtime: {workers: 4}").start(routes);
    assert_eq!(
        gateway.statuses("/first", 700),
        [(200, 563), (503, 137)].into()
    );
    assert_eq!(
        gateway.statuses("/every", 700),
        [(200, 600), (503, 100)].into()
    );
    for user in ["ann", "bob"] {
        assert_eq!(
            gateway.statuses(&format!("/keyed?user={user}"), 50),
            [(200, 48), (503, 2)].into()
        );
    }
    assert_eq!(gateway.statuses("/keyed", 10), [(200, 10)].into());
}

fn counts_restart_only_when_their_node_changes(setup: Setup) {
    let once = |status| Routes::default().route("once", [abort(status).with("abort: {first: 1}")]);
    let gateway = setup.start(once(503));
    assert_eq!(gateway.get("/once").status(), 503);
    gateway.reload(once(503).route("other", []));
    assert_eq!(gateway.get("/once").status(), 200);
    gateway.reload(once(504));
    assert_eq!([(); 2].map(|()| gateway.get("/once").status()), [504, 200]);
}

fn max_active_lets_the_rest_pass(setup: Setup) {
    let gateway = setup.start(Routes::main([
        endless_delay().with("delay: {max_active: 3}")
    ]));
    let mut held: Vec<Wire> = (0..3).map(|_| gateway.begin_get("/")).collect();
    gateway.await_metric("faults_active", 3);
    assert_eq!(gateway.statuses("/", 100), [(200, 100)].into());
    assert_eq!(
        gateway.metric("faults_skipped_total fault=delay reason=max_active"),
        100
    );

    held.pop();
    gateway.await_metric("connections_active", 2);
    held.push(gateway.begin_get("/"));
    gateway.await_metric("faults_injected_total fault=delay", 4);
}

fn keys_and_seeds_draw_the_same_in_every_process(setup: Setup) {
    let half = || abort(503).with("abort: {percentage: 50}");
    let routes = Routes::default()
        .route("keyed", [half().with("abort: {key: $arg_user}")])
        .route("seeded", [half().with("seed: 7")]);
    let gateways = [setup.start(&routes), setup.one_worker().start(&routes)];
    for route in ["keyed", "seeded"] {
        let [one, other] = gateways.each_ref().map(|gateway| {
            Vec::from_iter(
                (0..64).map(|user| gateway.get(&format!("/{route}?user={user}")).status()),
            )
        });
        assert_eq!(one, other);
        assert!(one.contains(&200) && one.contains(&503));
    }
}

fn fault_headers_are_stripped_even_from_a_caller_that_is_not_let_in(setup: Setup) {
    let origin = Origin::saying("real");
    let chosen = fault("from_headers: {max_delay: 50ms, vars: [[http_x_tester, '==', 'yes']]}");
    let gateway = setup.start(Routes::main([chosen, origin.node()]));
    let ask = |headers: &[&str]| gateway.ask(request("GET /", headers, "")).status();
    let (tester, abort) = ("x-tester: yes", "x-envoy-fault-abort-request: 418");
    assert_eq!(ask(&[tester, abort]), 418);
    assert_eq!(ask(&[abort]), 200);
    assert_eq!(
        ask(&[tester, abort, "x-envoy-fault-abort-request-percentage: 0"]),
        200
    );
    assert_eq!(ask(&[tester, "x-envoy-fault-abort-request: 700"]), 200);
    let (status, took) = timed(|| ask(&[tester, "x-envoy-fault-delay-request: 3600000"]));
    assert!(status == 200 && took >= ms(50), "{status} after {took:?}");

    let forwarded = origin.requests();
    assert_eq!(forwarded.len(), 4);
    assert!(
        !format!("{forwarded:?}").contains("x-envoy"),
        "{forwarded:?}"
    );
}
