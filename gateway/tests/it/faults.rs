//! Delays and aborts, as a client and an origin see them.

use std::io::Write;
use std::net::Shutdown;

use gateway_testkit::*;

use crate::{abort, endless_delay};

on_both_drivers!(
    an_abort_answers_only_the_requests_that_match,
    the_delay_comes_before_the_abort,
    a_delay_blocks_no_other_connection,
    an_abort_has_no_body_where_http_forbids_one,
    request_text_stays_text,
    conditions_see_the_real_connection,
    a_form_is_inspected_up_to_the_limit_and_forwarded_whole,
    an_abort_after_the_upstream_replaces_its_whole_answer,
    an_aborted_request_keeps_its_connection,
    a_client_that_is_still_uploading_reads_the_abort,
    a_request_that_expects_a_100_gets_the_abort_instead,
    a_half_close_is_leaving_only_during_an_injected_wait,
    a_client_that_leaves_with_its_body_unread_is_noticed,
    five_thousand_leavers_are_freed_and_none_is_forwarded,
);

fn an_abort_answers_only_the_requests_that_match(setup: Setup) {
    let origin = Origin::saying("real");
    let abort = fault(
        r#"abort: {
            http_status: 503, body: '{"error": "injected for $uri"}',
            headers: {X-Injected: true, retry-after: 2}, vars: [[[arg_debug, '==', '1']]]
        }"#,
    );
    let gateway = setup.start(Routes::main([abort, origin.node()]));
    let mut client = gateway.connect();
    let aborted = client.get("/a/../users?debug=1");
    assert_eq!(
        aborted.outcome(),
        (503, r#"{"error": "injected for /users"}"#)
    );
    assert_eq!(aborted.header("content-type"), Some("application/json"));
    assert_eq!(aborted.header("x-injected"), Some("true"));
    assert_eq!(aborted.header("retry-after"), Some("2"));
    assert!(aborted.header("date").unwrap().ends_with(" GMT"));

    let spared = client.get("/users?debug=2");
    assert_eq!(
        (spared.outcome(), spared.header("x-injected")),
        ((200, "real"), None)
    );
    assert_eq!(origin.request_count(), 1);
}

fn the_delay_comes_before_the_abort(setup: Setup) {
    let both = fault("abort: {http_status: 429}, delay: {duration: 0.15}, mark: true");
    let gateway = setup.start(Routes::main([both]));
    let (answer, took) = timed(|| gateway.get("/"));
    assert!(took >= ms(150), "{took:?}");
    assert_eq!(
        (answer.status(), answer.header("x-fault-injected")),
        (429, Some("delay, abort"))
    );
}

fn a_delay_blocks_no_other_connection(setup: Setup) {
    let routes = Routes::default()
        .route("slow", [endless_delay()])
        .route("quick", []);
    let gateway = setup.one_worker().start(routes);
    let mut held = gateway.begin_get("/slow");
    gateway.await_metric("faults_active route=slow", 1);
    assert_eq!(gateway.get("/quick").status(), 200);
    assert!(held.is_silent_for(ms(50)));
}

fn an_abort_has_no_body_where_http_forbids_one(setup: Setup) {
    let saying = |status| [abort(status).with("abort: {body: hello}")];
    let routes = Routes::default()
        .route("503", saying(503))
        .route("204", saying(204))
        .route("304", saying(304));
    let gateway = setup.start(routes);
    let mut client = gateway.connect();
    let head = client
        .send(request("HEAD /503", &[], ""))
        .read_head()
        .unwrap();
    assert_eq!(head.header("content-length"), Some("5"));
    assert_eq!(
        head.header("content-type"),
        Some("text/plain; charset=utf-8")
    );
    // A stray body would spoil the next status line.
    for status in [204, 304, 503] {
        let answer = client.get(&format!("/{status}"));
        assert!(
            answer.start_line.starts_with(&format!("HTTP/1.1 {status}")),
            "{answer:?}"
        );
    }
}

fn request_text_stays_text(setup: Setup) {
    let json = abort(400).with(r#"abort: {body: '{"q": "$arg_q"}', headers: {x-q: $arg_q}}"#);
    let html =
        abort(400).with("abort: {body: '<p>$arg_q</p>', headers: {content-type: text/html}}");
    let gateway = setup.start(
        Routes::default()
            .route("json", [json])
            .route("html", [html]),
    );
    let answer = gateway.get("/json?q=%22%0D%0Ax-other:+1");
    assert_eq!(answer.json(), json!({"q": "\"\r\nx-other: 1"}));
    assert_eq!(answer.header("x-q"), Some("\"%0D%0Ax-other: 1"));
    assert_eq!(
        gateway.get("/html?q=%3Cb%3E%26").text(),
        "<p>&lt;b&gt;&amp;</p>"
    );
}

fn conditions_see_the_real_connection(setup: Setup) {
    let shown = "$remote_addr $remote_port $server_port $scheme $protocol $server_protocol $host $route_name";
    let abort = abort(403).with(&format!(
        "abort: {{body: '{shown}', vars: [[remote_addr, ipmatch, 127.0.0.8/30]]}}"
    ));
    let gateway = setup.start(Routes::main([abort]));
    assert_eq!(gateway.get("/").status(), 200);
    let mut client = Wire::connect_from([127, 0, 0, 9].into(), gateway.address);
    let (own, server) = (
        client.stream().local_addr().unwrap().port(),
        gateway.address.port(),
    );
    let answer = client.ask("GET / HTTP/1.1\r\nHost: Shop.Example:81\r\n\r\n");
    assert_eq!(
        answer.text(),
        format!("127.0.0.9 {own} {server} http http1 HTTP/1.1 shop.example main")
    );
}

fn a_form_is_inspected_up_to_the_limit_and_forwarded_whole(setup: Setup) {
    let origin = Origin::echo();
    let abort = abort(402).with("abort: {vars: [[post_arg_plan, '==', 'free tier']]}");
    let setup = setup.system("limits: {max_inspected_body_bytes: 1000}");
    let gateway = setup.start(Routes::main([abort, origin.node()]));
    let mut client = gateway.connect();
    let mut post = |form: &str| {
        client.ask(request(
            "POST /",
            &["content-type: application/x-www-form-urlencoded"],
            form,
        ))
    };
    assert_eq!(post("a=1&plan=free+tier").status(), 402);
    assert_eq!(post("a=1&plan=paid").outcome(), (200, "a=1&plan=paid"));
    let too_large = format!("plan=free+tier&pad={}", "x".repeat(100_000));
    assert!(post(&too_large).outcome() == (200, &too_large));
}

fn an_abort_after_the_upstream_replaces_its_whole_answer(setup: Setup) {
    let origin = Origin::echo();
    let mark = node(
        "proxy-rewrite",
        "phase: response, add_headers: {x-old: answer}",
    );
    let abort = abort(500).with("abort: {body: 'was $status', vars: [[resp_body, '~~', commit]]}");
    let gateway = setup.start(Routes::main([origin.node(), mark, abort]));
    let mut client = gateway.connect();
    let replaced = client.ask(request("POST /", &[], "committed"));
    assert_eq!(
        (replaced.outcome(), replaced.header("x-old")),
        ((500, "was 200"), None)
    );
    let kept = client.ask(request("POST /", &[], "refused"));
    assert_eq!(
        (kept.outcome(), kept.header("x-old")),
        ((200, "refused"), Some("answer"))
    );
    assert_eq!(origin.request_count(), 2);
}

fn an_aborted_request_keeps_its_connection(setup: Setup) {
    let gateway = setup.start(
        Routes::default()
            .route("abort", [abort(503)])
            .route("next", []),
    );
    let mut client = gateway.connect();
    // Were any of this body taken for a request, the next answer would be a 404.
    let body = request("GET /hidden", &[], "").repeat(1000);
    assert_eq!(client.ask(request("POST /abort", &[], &body)).status(), 503);
    client.send(request("POST /abort", &["transfer-encoding: chunked"], ""));
    client.write_chunk(body.as_bytes()).unwrap();
    assert_eq!(client.ask("0\r\n\r\n").status(), 503);
    assert_eq!(client.get("/next").status(), 200);
}

fn a_client_that_is_still_uploading_reads_the_abort(setup: Setup) {
    let gateway = setup.start(Routes::main([abort(503).with("abort: {body: injected}")]));
    let mut client = gateway.connect();
    // Like most clients, it reads nothing until it has written everything.
    client.send(request("POST /", &["content-length: 33554432"], ""));
    client.write_all(&vec![b'x'; 32 << 20]).unwrap();
    let answer = client.response();
    assert_eq!(
        (answer.outcome(), answer.header("connection")),
        ((503, "injected"), Some("close"))
    );
}

fn a_request_that_expects_a_100_gets_the_abort_instead(setup: Setup) {
    let gateway = setup.start(Routes::main([abort(503)]));
    let answer = gateway.ask(request(
        "PUT /",
        &["expect: 100-continue", "content-length: 10"],
        "",
    ));
    assert_eq!(
        (answer.status(), answer.header("connection")),
        (503, Some("close"))
    );
}

fn a_half_close_is_leaving_only_during_an_injected_wait(setup: Setup) {
    let origin = Origin::scripted(|_, wire| {
        std::thread::sleep(ms(100));
        wire.reply(200, &[], "late")
    });
    let routes = Routes::default()
        .route("plain", [origin.node()])
        .route("held", [endless_delay(), origin.node()]);
    let gateway = setup.start(routes);
    let [mut plain, mut held] = ["/plain", "/held"].map(|target| gateway.begin_get(target));
    for client in [&plain, &held] {
        client.stream().shutdown(Shutdown::Write).unwrap();
    }
    assert_eq!(plain.response().outcome(), (200, "late"));
    assert_eq!(held.until_closed(), b"");
    assert_eq!(gateway.metric("requests_total route=held status=499"), 1);
    assert_eq!(origin.request_count(), 1);
}

fn a_client_that_leaves_with_its_body_unread_is_noticed(setup: Setup) {
    let gateway = setup.start(Routes::main([endless_delay()]));
    let mut client = gateway.connect();
    client.send(request("POST /", &[], &"x".repeat(30_000)));
    gateway.await_metric("faults_active", 1);
    drop(client);
    gateway.await_metric("requests_total status=499", 1);
}

fn five_thousand_leavers_are_freed_and_none_is_forwarded(setup: Setup) {
    let Some(crowd) = Crowd::of(5000) else { return };
    let origin = Origin::saying("real");
    let gateway = setup.start(Routes::main([endless_delay(), origin.node()]));
    let idle = gateway.open_descriptors();
    for (index, client) in crowd.held_by(&gateway, "/").into_iter().enumerate() {
        if index % 2 == 0 {
            client.reset();
        }
    }
    gateway.await_metric("requests_total status=499", 5000);
    gateway.await_metric("faults_active", 0);
    gateway.await_metric("connections_active", 0);
    eventually("their descriptors are closed", || {
        gateway.open_descriptors() <= idle
    });
    assert_eq!(origin.connections(), 0);
}
