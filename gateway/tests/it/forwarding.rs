//! What an origin is sent, and what its client gets of the answer's head.

use std::io::{Read, Write};

use gateway_testkit::*;

on_both_drivers!(
    the_path_is_normalised_once_and_the_query_not_at_all,
    hop_by_hop_headers_stop,
    forwarding_headers_are_kept_only_from_a_trusted_proxy,
    answers_without_a_body_keep_the_connection_in_step,
    an_answer_that_ends_with_its_connection_is_chunked,
    the_origin_decides_on_an_expectation,
    interim_answers_pass_except_to_http_1_0,
    a_websocket_carries_bytes_both_ways_until_one_side_closes,
    a_refused_upgrade_opens_no_tunnel,
);

const UPGRADE: [&str; 2] = ["connection: Upgrade", "upgrade: websocket"];

fn the_path_is_normalised_once_and_the_query_not_at_all(setup: Setup) {
    let origin = Origin::saying("");
    let gateway = setup.start(Routes::main([origin.node()]));
    for (sent, forwarded) in [
        ("/a/./b/../%7Euser/%41", "/a/~user/A"),
        ("/../../a/%2e%2E/b", "/b"),
        ("//a/%2F/%252e%252e/", "//a/%2F/%252e%252e/"),
        ("/a?x=%41/../+&&y", "/a?x=%41/../+&&y"),
        ("http://localhost/absolute?x", "/absolute?x"),
    ] {
        assert_eq!(gateway.get(sent).status(), 200);
        assert_eq!(origin.last_request().target(), forwarded);
    }
}

fn hop_by_hop_headers_stop(setup: Setup) {
    let origin = Origin::scripted(|request, wire| {
        wire.read_body(request)?;
        let headers = [
            "connection: x-hop",
            "x-hop: 1",
            "keep-alive: timeout=5",
            "set-cookie: a",
            "set-cookie: b",
        ];
        wire.reply(200, &headers, &request.body)
    });
    let gateway = setup.start(Routes::main([origin.node().with("pass_host: true")]));
    let headers = [
        "connection: X-Hop, content-length, host",
        "x-hop: 1",
        "keep-alive: 5",
        "proxy-connection: a",
        "x-end: 1",
    ];
    let answer = gateway.ask(request("POST /", &headers, "body"));
    assert_eq!(
        (answer.text(), answer.all("set-cookie")),
        ("body", vec!["a", "b"])
    );
    let forwarded = origin.last_request();
    assert_eq!(
        (forwarded.header("host"), forwarded.header("x-end")),
        (Some("localhost"), Some("1"))
    );
    for name in ["x-hop", "keep-alive", "proxy-connection"] {
        assert_eq!(
            (forwarded.header(name), answer.header(name)),
            (None, None),
            "{name}"
        );
    }
}

fn forwarding_headers_are_kept_only_from_a_trusted_proxy(setup: Setup) {
    let origin = Origin::saying("");
    let gateway = setup
        .system("listener: {trusted_proxies: [127.0.0.2/32]}")
        .start(Routes::main([origin.node()]));
    let claims = [
        "x-forwarded-for: 192.0.2.1",
        "x-forwarded-host: shop.example",
        "x-forwarded-proto: https",
    ];
    for (host, expected) in [
        (1, ["192.0.2.1, 127.0.0.1", "localhost", "http"]),
        (2, ["192.0.2.1, 127.0.0.2", "shop.example", "https"]),
    ] {
        Wire::connect_from([127, 0, 0, host].into(), gateway.address)
            .ask(request("GET /", &claims, ""));
        let forwarded = origin.last_request();
        assert_eq!(
            ["for", "host", "proto"]
                .map(|name| forwarded.all(&format!("x-forwarded-{name}")).join("|")),
            expected
        );
    }
}

fn answers_without_a_body_keep_the_connection_in_step(setup: Setup) {
    let origin = Origin::scripted(|request, wire| match (request.method(), request.target()) {
        ("HEAD", _) => wire.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 77\r\n\r\n"),
        (_, "/304") => wire.write_all(b"HTTP/1.1 304 Not Modified\r\ncontent-length: 77\r\n\r\n"),
        (_, "/204") => wire.write_all(b"HTTP/1.1 204 No Content\r\n\r\n"),
        _ => wire.reply(200, &[], "real"),
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    let head = client.send(request("HEAD /", &[], "")).read_head().unwrap();
    assert_eq!(head.header("content-length"), Some("77"));
    assert_eq!(
        ["/304", "/204"].map(|target| client.get(target).status()),
        [304, 204]
    );
    assert_eq!(client.get("/").outcome(), (200, "real"));
    assert_eq!(origin.connections(), 1);
}

fn an_answer_that_ends_with_its_connection_is_chunked(setup: Setup) {
    let origin = Origin::scripted(|_, wire| {
        wire.send("HTTP/1.0 200 OK\r\n\r\nuntil the end");
        Err(std::io::ErrorKind::Other.into())
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    for _ in 0..2 {
        assert_eq!(client.get("/").outcome(), (200, "until the end"));
    }
}

fn the_origin_decides_on_an_expectation(setup: Setup) {
    let origin = Origin::scripted(|request, wire| {
        if request.target() == "/refused" {
            return wire.reply(413, &[], "");
        }
        wire.send("HTTP/1.1 100 Continue\r\n\r\n")
            .read_body(request)?;
        wire.reply(200, &[], &request.body)
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    let expecting = |line| request(line, &["expect: 100-continue", "content-length: 4"], "");
    let mut client = gateway.connect();
    assert_eq!(client.ask(expecting("PUT /")).status(), 100);
    assert_eq!(client.ask("body").outcome(), (200, "body"));
    assert_eq!(client.ask(expecting("PUT /refused")).status(), 413);
    // The origin's connection, which still waits for that body, is not used again.
    assert_eq!(
        gateway.ask(request("PUT /", &[], "next")).outcome(),
        (200, "next")
    );
}

fn interim_answers_pass_except_to_http_1_0(setup: Setup) {
    let origin = Origin::scripted(|_, wire| {
        wire.send("HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\n\r\n")
            .reply(200, &[], "real")
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    let hints = client.get("/");
    assert_eq!(
        (hints.status(), hints.header("link")),
        (103, Some("</a.css>"))
    );
    let answer = client.response();
    assert_eq!(
        (answer.outcome(), answer.header("link")),
        ((200, "real"), None)
    );
    assert_eq!(gateway.ask("GET / HTTP/1.0\r\n\r\n").status(), 200);
}

/// Greets, and then sends back what it gets.
pub fn websocket_origin() -> Origin {
    Origin::scripted(|request, wire| {
        assert_eq!(request.header("upgrade"), Some("websocket"));
        wire.send("HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhi");
        let mut back = wire.stream().try_clone()?;
        std::io::copy(wire, &mut back).map(drop)
    })
}

pub fn open_websocket(gateway: &Gateway) -> Wire {
    let mut client = gateway.connect();
    let answer = client.ask(request("GET /", &UPGRADE, ""));
    assert_eq!(
        (answer.status(), answer.header("upgrade")),
        (101, Some("websocket"))
    );
    let mut greeting = [0; 2];
    client.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"hi");
    client
}

fn a_websocket_carries_bytes_both_ways_until_one_side_closes(setup: Setup) {
    let origin = websocket_origin();
    let delay = fault("delay: {duration: 0, vars: [[protocol, '==', websocket]]}");
    let gateway = setup.start(Routes::main([delay, origin.node()]));
    let mut client = open_websocket(&gateway);
    for message in noise(300_000).chunks(30_000) {
        let mut echoed = vec![0; message.len()];
        client.send(message).read_exact(&mut echoed).unwrap();
        assert!(echoed == message);
    }
    client
        .send("bye")
        .stream()
        .shutdown(std::net::Shutdown::Write)
        .unwrap();
    assert_eq!(client.until_closed(), b"bye");
    gateway.await_metric("connections_active", 0);
    assert_eq!(gateway.metric("faults_injected_total fault=delay"), 1);
}

fn a_refused_upgrade_opens_no_tunnel(setup: Setup) {
    let origin = Origin::saying("no");
    let gateway = setup.start(Routes::default().route("open", [origin.node()]));
    let mut client = gateway.connect();
    client.send(request("GET /open", &UPGRADE, "") + &request("GET /private", &[], ""));
    assert_eq!([(); 2].map(|()| client.response().status()), [200, 404]);
    assert_eq!(origin.request_count(), 1);
}
