//! Which target a request goes to.

use std::collections::BTreeSet;

use gateway_testkit::*;

on_both_drivers!(
    round_robin_takes_turns,
    least_connections_avoids_a_busy_target,
    ip_hash_keeps_a_client_with_one_target,
    a_target_that_refuses_is_passed_over,
    an_origins_500_is_a_success_and_a_dead_one_is_an_error,
    a_name_is_resolved,
    a_name_that_does_not_resolve_is_that_upstreams_error,
);

/// Origins that answer with their letter, and never answer `/stall`.
fn lettered<const N: usize>(letters: [&'static str; N]) -> ([Origin; N], Node) {
    let origins = letters.map(|letter| {
        Origin::scripted(move |request, wire| match request.target() {
            "/stall" => Ok(()),
            _ => wire.reply(200, &[], letter),
        })
    });
    let node = upstream(&origins.each_ref().map(|origin| origin.port));
    (origins, node)
}

fn letters(client: &mut Wire, requests: usize) -> String {
    (0..requests)
        .map(|_| client.get("/").text().to_owned())
        .collect()
}

fn round_robin_takes_turns(setup: Setup) {
    let (_origins, node) = lettered(["a", "b", "c"]);
    let gateway = setup.start(Routes::main([node]));
    let seen = letters(&mut gateway.connect(), 9);
    assert!("abc".repeat(4).contains(&seen), "{seen}");
}

fn least_connections_avoids_a_busy_target(setup: Setup) {
    let ([a, b], node) = lettered(["a", "b"]);
    let gateway = setup
        .one_worker()
        .start(Routes::main([node.with("load_balancer: Least-Conn")]));
    let _stalled = gateway.begin_get("/stall");
    eventually_eq(1, || a.request_count() + b.request_count());
    let free = if a.request_count() == 0 { "a" } else { "b" };
    assert_eq!(letters(&mut gateway.connect(), 6), free.repeat(6));
}

fn ip_hash_keeps_a_client_with_one_target(setup: Setup) {
    let (_origins, node) = lettered(["a", "b", "c"]);
    let gateway = setup.start(Routes::main([node.with("load_balancing: ip_hash")]));
    let target_of = |host| {
        let connect = || Wire::connect_from([127, 0, 0, host].into(), gateway.address);
        let seen: String = (0..4).map(|_| letters(&mut connect(), 2)).collect();
        assert_eq!(seen, seen[..1].repeat(8));
        seen
    };
    assert_eq!(BTreeSet::from_iter((1..25).map(target_of)).len(), 3);
}

fn a_target_that_refuses_is_passed_over(setup: Setup) {
    let (dead, origin) = (ClosedPort::default(), Origin::echo());
    let gateway = setup.start(Routes::main([upstream(&[dead.port, origin.port])]));
    for _ in 0..10 {
        assert_eq!(
            gateway.ask(request("POST /", &[], "once")).outcome(),
            (200, "once")
        );
    }
    assert_eq!(
        (
            origin.request_count(),
            gateway.metric("request_errors_total")
        ),
        (10, 0)
    );
}

fn an_origins_500_is_a_success_and_a_dead_one_is_an_error(setup: Setup) {
    let (dead, failing) = (
        ClosedPort::default(),
        Origin::scripted(|_, wire| wire.reply(500, &[], "its own")),
    );
    let routes = Routes::default()
        .route("dead", [upstream(&[dead.port])])
        .route("failing", [failing.node()]);
    let gateway = setup.start(routes);
    let mut client = gateway.connect();
    assert_eq!(
        client.get("/dead").outcome(),
        (502, "UPSTREAM_CONNECTION_ERROR")
    );
    assert_eq!(client.get("/failing").outcome(), (500, "its own"));
    assert_eq!(
        gateway.metric("request_errors_total route=dead error_code=UPSTREAM_CONNECTION_ERROR"),
        1
    );
    assert_eq!(gateway.metric("request_errors_total route=failing"), 0);
}

/// Where `localhost` is also `::1`, on which the origin does not listen, every address is tried.
fn a_name_is_resolved(setup: Setup) {
    let origin = Origin::saying("real");
    let named = node(
        "upstream",
        &format!("targets: [{{host: localhost, port: {}}}]", origin.port),
    );
    assert_eq!(
        setup.start(Routes::main([named])).get("/").outcome(),
        (200, "real")
    );
    assert_eq!(
        origin.last_request().all("host"),
        [format!("localhost:{}", origin.port)]
    );
}

fn a_name_that_does_not_resolve_is_that_upstreams_error(setup: Setup) {
    // The resolver refuses an empty label by itself, so no name server is asked.
    let nowhere = node("upstream", "targets: [{host: no..such, port: 80}]");
    let origin = Origin::saying("here");
    let gateway = setup.start(
        Routes::default()
            .route("lost", [nowhere])
            .route("found", [origin.node()]),
    );
    assert_eq!(
        gateway.get("/lost").outcome(),
        (502, "UPSTREAM_CONNECTION_ERROR")
    );
    assert_eq!(gateway.get("/found").outcome(), (200, "here"));
}
