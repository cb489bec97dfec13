//! Routes, and the ways through a policy.

use gateway_testkit::*;

use crate::abort;

on_both_drivers!(
    the_first_route_that_matches_wins,
    the_last_of_many_routes_is_found,
    an_abort_may_pass_through_an_error_handler,
    an_error_that_nothing_takes_is_a_500_and_is_logged,
    rewrites_apply_in_order_and_in_their_phase,
    a_second_upstream_gets_the_whole_request,
    a_body_that_is_gone_is_not_sent_to_a_second_upstream,
);

/// One route to one policy, which has `listener` and `client` besides these nodes.
fn graph(nodes: &str, edges: &[(&str, &str)]) -> String {
    let edges = Value::from_iter(
        edges
            .iter()
            .map(|(from, to)| json!({"from": from, "to": to})),
    );
    let nodes =
        format!("[{{id: listener, type: listener}}, {{id: client, type: client}}, {nodes}]");
    format!(
        "routes: [{{name: main, policy: p}}]\npolicies: [{{name: p, nodes: {nodes}, edges: {edges}}}]"
    )
}

fn the_first_route_that_matches_wins(setup: Setup) {
    let routes = Routes::default()
        .matching("a", "path: '/v1/*', methods: [post]", [abort(201)])
        .matching(
            "b",
            "path: '/v1/*/orders', headers: {X-Beta: 'on'}",
            [abort(202)],
        )
        .matching("c", "path: '/v1/*', host: Shop.Example", [abort(203)])
        .matching("d", "path: '/v1/*'", [])
        .matching("e", "path: /v1/exact", [abort(500)]);
    let gateway = setup.start(routes);
    let mut client = gateway.connect();
    for (text, status) in [
        (request("POST /v1/7/orders", &["x-beta: on"], ""), 201),
        (request("GET /v1/7/orders", &["x-beta: on"], ""), 202),
        (request("GET /v1/7/8/orders", &["x-beta: on"], ""), 200),
        (
            "GET /v1 HTTP/1.1\r\nhost: shop.example:8443\r\n\r\n".into(),
            203,
        ),
        (request("GET /v1/exact", &[], ""), 200),
        (request("GET /x/%2e%2e/%761", &[], ""), 200),
        (request("GET /v1/../v10", &[], ""), 404),
    ] {
        assert_eq!(client.ask(&text).status(), status, "{text}");
    }
    assert_eq!(client.get("/").json()["error"], "not_found");
}

fn the_last_of_many_routes_is_found(setup: Setup) {
    let mut routes =
        Routes::default().route("last", [abort(418).with("abort: {body: $route_name}")]);
    let earlier = |n| json!({"name": format!("r{n}"), "match": {"path": format!("/r{n}/*")}, "policy": "last"});
    routes.routes.splice(..0, (1..10_000).map(earlier));
    let gateway = setup.start(routes);
    assert_eq!(gateway.get("/last/x").outcome(), (418, "last"));
    assert_eq!(gateway.get("/r5000").outcome(), (418, "r5000"));
    assert_eq!(gateway.get("/r10000").status(), 404);
}

fn an_abort_may_pass_through_an_error_handler(setup: Setup) {
    let nodes = r#"
        {id: chaos, type: fault-injection, config: {abort: {http_status: 503, body: old, headers: {x-kept: 1, etag: old}}}},
        {id: handler, type: error-handler, config: {status_code: 502, body_template: '["{{error.code}}", "{{error.node_id}}"]'}}"#;
    let edges = [
        ("listener", "chaos"),
        ("chaos", "client"),
        ("chaos.error", "handler"),
        ("handler", "client"),
    ];
    let gateway = setup.start(graph(nodes, &edges));
    let answer = gateway.get("/");
    assert_eq!(
        (answer.status(), answer.json()),
        (502, json!(["FAULT_INJECTED", "chaos"]))
    );
    assert_eq!(answer.all("content-type"), ["application/json"]);
    assert_eq!(
        (answer.header("x-kept"), answer.header("etag")),
        (Some("1"), None)
    );
    let metrics = gateway.metrics();
    assert_eq!(
        metrics.sum("request_errors_total route=main error_code=FAULT_INJECTED"),
        1
    );
    assert_eq!(
        metrics.sum("node_errors_total policy=p node_id=chaos error_code=FAULT_INJECTED"),
        1
    );
    assert_eq!(
        metrics.sum("node_executions_total node_id=handler node_type=error-handler"),
        1
    );
}

fn an_error_that_nothing_takes_is_a_500_and_is_logged(setup: Setup) {
    let dead = ClosedPort::default();
    let nodes = "{id: up, type: upstream, config: {targets: [{host: 127.0.0.1, port: ${DEAD}}]}}";
    let gateway = setup
        .env("DEAD", dead.port)
        .start(graph(nodes, &[("listener", "up"), ("up", "client")]));
    let answer = gateway.get("/");
    let expected =
        json!({"error": "internal_error", "message": "Unhandled error in routing policy"});
    assert_eq!((answer.status(), answer.json()), (500, expected));
    gateway.log.wait_for("UPSTREAM_CONNECTION_ERROR");
}

fn rewrites_apply_in_order_and_in_their_phase(setup: Setup) {
    let origin = Origin::saying("real");
    let before = "strip_path_prefix: /api, add_path_prefix: /v2, add_headers: {x-tag: new}, remove_headers: [Cookie]";
    let after =
        "phase: response, add_headers: [{name: x-edge, value: $uri}], remove_headers: [x-origin]";
    let gateway = setup.start(Routes::main([
        node("proxy-rewrite", before),
        origin.node(),
        node("proxy-rewrite", after),
    ]));
    let answer = gateway.ask(request(
        "GET /api/users?a=%2f",
        &["x-tag: old", "cookie: a=1"],
        "",
    ));
    assert_eq!(
        (answer.header("x-edge"), answer.header("x-origin")),
        (Some("$uri"), None)
    );
    let forwarded = origin.last_request();
    assert_eq!(forwarded.target(), "/v2/users?a=%2f");
    assert_eq!(
        (forwarded.all("x-tag"), forwarded.header("cookie")),
        (vec!["old", "new"], None)
    );
}

fn failover(setup: Setup, first: u16, second: u16) -> Gateway {
    let nodes = "
        {id: first, type: upstream, config: {targets: [{host: 127.0.0.1, port: ${FIRST}}]}},
        {id: second, type: upstream, config: {targets: [{host: 127.0.0.1, port: ${SECOND}}]}},
        {id: failed, type: error-handler, config: {body_template: '{{error.node_id}} {{error.code}}'}}";
    let edges = [
        ("listener", "first"),
        ("first", "client"),
        ("first.error", "second"),
        ("second", "client"),
        ("second.error", "failed"),
    ];
    setup
        .env("FIRST", first)
        .env("SECOND", second)
        .start(graph(nodes, &edges))
}

fn closing_after_the_body() -> Origin {
    Origin::scripted(|request, wire| {
        wire.read_body(request)?;
        Err(std::io::ErrorKind::Other.into())
    })
}

fn a_second_upstream_gets_the_whole_request(setup: Setup) {
    let (dead, closing, spare) = (
        ClosedPort::default(),
        closing_after_the_body(),
        Origin::echo(),
    );
    // A large body can go elsewhere while none of it has been read; a small one, even afterwards.
    for (first, size) in [(dead.port, 500_000), (closing.port, 1000)] {
        let body = "x".repeat(size);
        let answer = failover(setup.clone(), first, spare.port).ask(request("POST /", &[], &body));
        assert!(answer.outcome() == (200, &body), "{answer:?}");
    }
}

fn a_body_that_is_gone_is_not_sent_to_a_second_upstream(setup: Setup) {
    let (closing, spare) = (closing_after_the_body(), Origin::echo());
    let answer =
        failover(setup, closing.port, spare.port).ask(request("POST /", &[], &"x".repeat(4 << 20)));
    assert_eq!(answer.outcome(), (500, "second UPSTREAM_BODY_READ_ERROR"));
    assert_eq!(spare.request_count(), 0);
}
