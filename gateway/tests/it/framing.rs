//! Requests that are malformed, ambiguous or too large, and those that only look so.

use std::io::Write;
use std::sync::mpsc;

use gateway_testkit::*;

on_both_drivers!(
    a_malformed_head_gets_400_and_a_close_and_harms_no_one,
    a_malformed_chunk_is_never_forwarded_whole,
    a_head_past_the_limits_is_refused,
    a_head_that_never_ends_takes_no_memory,
    pipelined_requests_are_answered_in_order,
    a_request_may_arrive_a_byte_at_a_time,
    http_1_0_gets_no_chunks_and_stays_open_only_if_it_asks,
);

#[track_caller]
fn assert_refused(gateway: &Gateway, text: &str, status: u16) {
    let mut client = gateway.connect();
    let answer = client.ask(format!("{text}{}", request("GET /smuggled", &[], "")));
    assert_eq!(
        (answer.status(), answer.header("connection")),
        (status, Some("close")),
        "{text:.200?}"
    );
    assert_eq!(client.until_closed(), b"", "{text:.200?}");
}

fn a_malformed_head_gets_400_and_a_close_and_harms_no_one(setup: Setup) {
    let origin = Origin::saying("real");
    let gateway = setup.one_worker().start(Routes::main([origin.node()]));
    let mut bystander = gateway.connect();
    bystander.send("GET /innocent HTTP/1.1\r\nho");
    for fields in [
        "content-length: 5\r\ntransfer-encoding: chunked",
        "content-length: 5\r\ncontent-length: 6",
        "content-length: +5",
        "content-length: 0x5",
        "content-length:",
        "content-length: 99999999999999999999",
        "transfer-encoding: chunked, identity",
        "transfer-encoding: chunked\r\ntransfer-encoding: chunked",
        "transfer-encoding : chunked",
        "host: another",
        "x-folded: a\r\n b",
        "x-control: a\0b",
        "x-control: a\rb",
        "no colon",
        ": no name",
    ] {
        assert_refused(
            &gateway,
            &(request("POST /", &[fields], "") + "0\r\n\r\n"),
            400,
        );
    }
    for text in [
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: a b\r\n\r\n",
        "GET /a b HTTP/1.1\r\nhost: a\r\n\r\n",
        "GET /a\u{1} HTTP/1.1\r\nhost: a\r\n\r\n",
        "GET relative HTTP/1.1\r\nhost: a\r\n\r\n",
        "POST / HTTP/1.0\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        "\u{16}\u{3}\u{1}\u{2}\0\u{1}",
    ] {
        assert_refused(&gateway, text, 400);
    }
    assert_eq!(bystander.ask("st: a\r\n\r\n").outcome(), (200, "real"));
    assert_eq!(origin.request_count(), 1);
}

fn a_malformed_chunk_is_never_forwarded_whole(setup: Setup) {
    let (whole, arrived_whole) = mpsc::channel();
    let origin = Origin::scripted(move |request, wire| {
        wire.read_body(request)?;
        whole.send(request.clone()).unwrap();
        wire.reply(200, &[], "")
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    for chunks in [
        "\r\n",
        "-1\r\na\r\n",
        "0x1\r\na\r\n",
        "1\na\r\n",
        "1\r\nab\r\n",
        "1;x\ny\r\na\r\n",
        "10000000000000001\r\na\r\n",
        "0\r\nno colon\r\n\r\n",
    ] {
        let head = request("POST /", &["transfer-encoding: chunked"], "");
        assert_refused(
            &gateway,
            &format!("{head}2\r\nok\r\n{chunks}0\r\n\r\n"),
            400,
        );
    }
    eventually("the origin has read all", || {
        origin.closed_connections() == origin.connections()
    });
    assert_eq!(arrived_whole.try_iter().count(), 0);
}

fn a_head_past_the_limits_is_refused(setup: Setup) {
    let gateway = setup
        .system("limits: {max_head_bytes: 4096, max_headers: 20}")
        .start(Routes::main([]));
    let padded = |size| request("GET /", &[&format!("x: {}", "a".repeat(size))], "");
    assert_eq!(gateway.ask(padded(4000)).status(), 200);
    assert_refused(&gateway, &padded(4096), 431);
    assert_eq!(
        gateway.ask(request("GET /", &["x: a"; 19], "")).status(),
        200
    );
    assert_refused(&gateway, &request("GET /", &["x: a"; 20], ""), 431);
    assert_refused(
        &gateway,
        &request(&format!("GET /{}", "a".repeat(4096)), &[], ""),
        414,
    );
}

fn a_head_that_never_ends_takes_no_memory(setup: Setup) {
    let gateway = setup.start(Routes::main([]));
    let mut client = gateway.connect();
    assert_eq!(client.get("/").status(), 200);
    let before = gateway.peak_memory();
    client.send("GET / HTTP/1.1\r\nx: ");
    // The gateway may close before all of it is written.
    let _ = client.write_all(&vec![b'a'; 32 << 20]);
    assert_eq!(client.response().status(), 431);
    assert!(gateway.peak_memory() - before < 4096);
}

fn pipelined_requests_are_answered_in_order(setup: Setup) {
    let origin = Origin::echo();
    let faults = fault("delay: {duration: 5ms, every: 7}, abort: {http_status: 503, every: 3}");
    let gateway = setup.start(Routes::main([faults, origin.node()]));
    let mut client = gateway.connect();
    client.send(String::from_iter(
        (1..=200).map(|n| request("POST /", &[], &n.to_string())),
    ));
    for n in 1..=200 {
        let expected = if n % 3 == 0 {
            (503, "")
        } else {
            (200, &*n.to_string())
        };
        assert_eq!(client.response().outcome(), expected);
    }
}

fn a_request_may_arrive_a_byte_at_a_time(setup: Setup) {
    let origin = Origin::echo();
    let gateway = setup.start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    let head = request("POST /", &["Transfer-Encoding: Chunked"], "");
    for byte in
        format!("\r\n{head}2;note=\"a\"\r\nhe\r\nA\r\nllo, world\r\n0\r\nx-sum: 1\r\n\r\n").bytes()
    {
        client.send([byte]);
        std::thread::sleep(ms(1));
    }
    assert_eq!(client.response().outcome(), (200, "hello, world"));
}

fn http_1_0_gets_no_chunks_and_stays_open_only_if_it_asks(setup: Setup) {
    let origin = Origin::scripted(|request, wire| match request.target() {
        "/chunked" => wire.write_all(
            b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nreal\r\n0\r\n\r\n",
        ),
        _ => wire.reply(200, &[], "real"),
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    assert_eq!(
        client
            .ask("GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n")
            .header("connection"),
        Some("keep-alive")
    );
    assert_eq!(
        client.ask("GET / HTTP/1.0\r\n\r\n").outcome(),
        (200, "real")
    );
    assert_eq!(client.until_closed(), b"");

    let unframed = gateway.ask("GET /chunked HTTP/1.0\r\nconnection: keep-alive\r\n\r\n");
    assert_eq!(
        (unframed.text(), unframed.header("transfer-encoding")),
        ("real", None)
    );
}
