//! A connection that has carried small messages is read by a standing receive, and its short writes are
//! posted, except in a lull. None of that may show.

use std::io::{ErrorKind, Write};
use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gateway_testkit::*;

on_both_drivers!(
    large_bodies_pass_between_small_ones,
    a_crowd_that_speaks_at_once_is_answered_and_leaves_no_descriptor,
    an_origin_that_closes_or_speaks_while_idle_is_not_reused,
    a_half_close_behind_the_last_request_loses_no_answer,
    a_short_answer_that_finds_the_socket_full_arrives_whole,
    no_byte_is_lost_as_a_lull_begins_or_ends,
);

/// Also returns clients for `Gateway::burst`, which the gateway answers by itself at `/burst`.
fn start_with_crowd(setup: Setup, origin: &Origin) -> (Gateway, [Wire; 8]) {
    let routes = Routes::default()
        .route("burst", [fault("abort: {http_status: 200}")])
        .matching("main", "", [origin.node()]);
    let gateway = setup.one_worker().start(routes);
    let crowd = std::array::from_fn(|_| gateway.connect());
    (gateway, crowd)
}

fn no_byte_is_lost_as_a_lull_begins_or_ends(setup: Setup) {
    let origin = Origin::echo();
    let (gateway, mut crowd) = start_with_crowd(setup, &origin);
    let mut client = gateway.connect();
    for round in 0..6 {
        for index in 0..200 {
            let body = noise(1 + (round * 200 + index) * 37 % 7_000);
            let length = format!("content-length: {}", body.len());
            client.send(request("POST /", &[&length], ""));
            // So that a receive can be stopped in the middle of a message.
            for piece in body.chunks(1_500) {
                client.send(piece);
            }
            assert!(client.response().body == body, "{round}: {index}");
        }
        gateway.burst(&mut crowd, "/burst");
    }
    assert_eq!(origin.connections(), 1);
}

fn large_bodies_pass_between_small_ones(setup: Setup) {
    let origin = Origin::echo();
    let gateway = setup.one_worker().start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    for large in [2_048, 4_096, 5_000, 8_192, 16_384, 40_000, 3_000_000] {
        for length in [10; 10].into_iter().chain([large]) {
            let body = noise(length);
            let head = request("POST /", &[&format!("content-length: {length}")], "");
            let answer = client.ask([head.as_bytes(), &body].concat());
            assert!(answer.body == body, "{length} bytes");
        }
    }
    assert_eq!(origin.connections(), 1);
}

/// There are more of them than buffers for the kernel to pick from.
fn a_crowd_that_speaks_at_once_is_answered_and_leaves_no_descriptor(setup: Setup) {
    let echo = fault("abort: {http_status: 200, body: $uri}");
    let gateway = setup.one_worker().start(Routes::main([echo]));
    let before = gateway.open_descriptors();
    let mut clients: Vec<_> = (0..600).map(|_| gateway.connect()).collect();
    for round in 0..4 {
        gateway.signal(Signal::STOP);
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(request(&format!("GET /{round}/{index}"), &[], ""));
        }
        gateway.signal(Signal::CONT);
        for (index, client) in clients.iter_mut().enumerate() {
            let path = format!("/{round}/{index}");
            assert_eq!(client.response().outcome(), (200, &*path));
        }
    }
    drop(clients);
    eventually("all are closed", || gateway.open_descriptors() <= before);
}

fn an_origin_that_closes_or_speaks_while_idle_is_not_reused(setup: Setup) {
    let ((order, orders), (report, reports)) = (mpsc::channel(), mpsc::channel());
    let orders = Arc::new(Mutex::new(orders));
    let origin = Origin::scripted(move |request, wire| {
        wire.read_body(request)?;
        wire.reply(200, &[], "real")?;
        if request.target() == "/last" {
            let stray: &str = orders.lock().unwrap().recv().unwrap();
            if stray.is_empty() {
                return Err(ErrorKind::Other.into());
            }
            wire.write_all(stray.as_bytes())?;
            report.send(()).unwrap();
        }
        Ok(())
    });
    let gateway = setup.one_worker().start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    let mut post = |path: &str| {
        let answer = client.ask(request(&format!("POST {path}"), &[], "pay"));
        assert_eq!(answer.outcome(), (200, "real"));
    };
    ["/", "/", "/last"].into_iter().for_each(&mut post);
    order.send("").unwrap();
    eventually_eq(1, || origin.closed_connections());
    ["/", "/", "/last"].into_iter().for_each(&mut post);
    order
        .send("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nstray")
        .unwrap();
    reports.recv().unwrap();
    post("/");
    assert_eq!(origin.connections(), 3);
}

/// The close comes before, during or after the write of the answer, as it happens.
fn a_half_close_behind_the_last_request_loses_no_answer(setup: Setup) {
    let body = "x".repeat(8_000);
    let origin = Origin::saying(&*body);
    let (gateway, mut crowd) = start_with_crowd(setup, &origin);
    for pause in 0..100 {
        if pause % 20 == 0 {
            gateway.burst(&mut crowd, "/burst");
        }
        let mut client = gateway.connect();
        for _ in 0..2 {
            assert_eq!(client.get("/").status(), 200);
        }
        client.send(request("GET /", &[], ""));
        std::thread::sleep(Duration::from_micros(pause * 10));
        client.send_and_half_close("");
        assert_eq!(client.response().outcome(), (200, &*body));
    }
    eventually_eq(300, || {
        gateway.metric("request_outcomes_total route=main outcome=answered")
    });
}

fn a_short_answer_that_finds_the_socket_full_arrives_whole(setup: Setup) {
    let body = noise(7_001);
    let origin = Origin::saying(&*body);
    let (gateway, mut crowd) = start_with_crowd(setup, &origin);
    // Asks without reading, and returns how many requests were served before the gateway stalled.
    let mut ask_up_to = |most: usize| {
        let (mut client, before) = (gateway.connect(), origin.request_count());
        let mut sent = 0;
        while sent < most && origin.request_count() == before + sent {
            if sent % 50 == 0 {
                gateway.burst(&mut crowd, "/burst");
            }
            client.send(request("GET /", &[], ""));
            sent += 1;
            let patience = Instant::now() + Duration::from_secs(1);
            while origin.request_count() < before + sent && Instant::now() < patience {
                std::thread::yield_now();
            }
            // So that the next request is not there before this answer is written.
            std::thread::sleep(Duration::from_millis(1));
        }
        let served = origin.request_count() - before;
        for index in 0..sent {
            assert!(client.response().body == body, "answer {index} of {sent}");
        }
        served
    };
    let served = ask_up_to(usize::MAX);
    // This time no further request wakes the connection after the write that falls short.
    ask_up_to(served);
}
