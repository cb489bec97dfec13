//! Each timeout ends the silence that it is for, and no other.

use std::io::Write;
use std::thread;

use gateway_testkit::*;

use crate::forwarding::{open_websocket, websocket_origin};

on_both_drivers!(
    read_limits_a_whole_head_and_silence_in_a_body,
    idle_closes_a_quiet_connection_or_websocket,
    write_drops_a_client_that_stops_reading,
    the_upstream_timeout_limits_silence_and_not_length,
    connection_limits_a_handshake_with_an_origin,
    an_injected_delay_outlasts_every_timeout,
    a_line_end_after_a_body_does_not_start_the_next_head,
);

fn read_limits_a_whole_head_and_silence_in_a_body(setup: Setup) {
    let origin = Origin::echo();
    let gateway = setup
        .system("timeouts: {read_seconds: 1}")
        .start(Routes::main([origin.node()]));
    let [mut mute, mut trickling, mut stalled] = [(); 3].map(|()| gateway.connect());
    stalled.send(request("POST /", &["content-length: 10"], "") + "half");
    let ((), took) = timed(|| {
        trickling.send("GET / HTTP/1.1\r\nx: ");
        eventually("the head is refused", || {
            !trickling.send("a").is_silent_for(ms(100))
        });
    });
    assert!(took >= ms(1000), "{took:?}");
    assert_eq!(
        [trickling.response().status(), stalled.response().status()],
        [408, 408]
    );
    assert_eq!(mute.until_closed(), b"");
}

fn idle_closes_a_quiet_connection_or_websocket(setup: Setup) {
    let origin = websocket_origin();
    let routes = Routes::default()
        .route("plain", [])
        .matching("socket", "", [origin.node()]);
    let gateway = setup.system("timeouts: {idle_seconds: 1}").start(routes);
    let (mut websocket, mut client) = (open_websocket(&gateway), gateway.connect());
    let (mut http2, _) = Frames::connect(gateway.address);
    let (rest, took) = timed(|| {
        assert_eq!(client.get("/plain").status(), 200);
        client.until_closed()
    });
    assert!(
        rest.is_empty() && took >= ms(1000),
        "{rest:?} after {took:?}"
    );
    assert_eq!(websocket.until_closed(), b"");
    assert_eq!(http2.next_of(&[Frame::GOAWAY]).unwrap().error_code(), 0);
}

fn write_drops_a_client_that_stops_reading(setup: Setup) {
    let origin = Origin::scripted(|_, wire| {
        wire.send("HTTP/1.1 200 OK\r\ncontent-length: 1073741824\r\n\r\n");
        (0..1024).try_for_each(|_| wire.write_all(&vec![0; 1 << 20]))
    });
    let gateway = setup
        .system("timeouts: {write_seconds: 1}")
        .start(Routes::main([origin.node()]));
    let (_client, took) = timed(|| {
        let client = gateway.begin_get("/");
        eventually_eq(1, || origin.closed_connections());
        client
    });
    assert!(took >= ms(1000) && took < PATIENCE / 2, "{took:?}");
    gateway.await_metric("connections_active", 0);
}

fn the_upstream_timeout_limits_silence_and_not_length(setup: Setup) {
    let origin = Origin::scripted(|request, wire| {
        if request.target() != "/mute" {
            wire.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n");
        }
        if request.target() == "/long" {
            for _ in 0..30 {
                wire.write_chunk(b".")?;
                thread::sleep(ms(50));
            }
            wire.write_chunk(b"")?;
        }
        Ok(())
    });
    let gateway = setup.start(Routes::main([origin.node().with("timeout_ms: 1000")]));
    let [mut long, mut stalled] = ["/long", "/stalled"].map(|target| gateway.begin_get(target));
    let (mute, took) = timed(|| gateway.get("/mute"));
    assert!(
        mute.outcome() == (502, "UPSTREAM_TIMEOUT") && took >= ms(1000),
        "{mute:?} after {took:?}"
    );
    assert_eq!(
        stalled.read_message().unwrap_err().kind(),
        std::io::ErrorKind::UnexpectedEof
    );
    assert_eq!(long.response().text(), ".".repeat(30));
}

fn connection_limits_a_handshake_with_an_origin(setup: Setup) {
    // The kernel accepts for it, and then nothing answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = upstream(&[mute.local_addr().unwrap().port()]);
    let routes = Routes::default()
        .route("tls", [origin.clone().with("tls: true, ssl_verify: false")])
        .route("http2", [origin.with("protocol: http2")]);
    let gateway = setup
        .system("timeouts: {connection_seconds: 1}")
        .start(routes);
    let (statuses, took) = timed(|| {
        let clients = ["/tls", "/http2"].map(|target| gateway.begin_get(target));
        clients.map(|mut client| client.response().status())
    });
    assert!(
        statuses == [502; 2] && took >= ms(1000),
        "{statuses:?} after {took:?}"
    );
}

fn an_injected_delay_outlasts_every_timeout(setup: Setup) {
    let origin = Origin::echo();
    let setup = setup.system(
        "timeouts: {read_seconds: 1, write_seconds: 1, idle_seconds: 1, connection_seconds: 1}",
    );
    let gateway = setup.start(Routes::main([
        fault("delay: {duration: 1.3}"),
        origin.node().with("timeout_ms: 1000"),
    ]));
    let mut http2 = Client::h2c(gateway.address);
    let stream = http2.begin_get("/", &[]);
    assert_eq!(
        gateway.ask(request("POST /", &[], "kept")).outcome(),
        (200, "kept")
    );
    assert_eq!(stream.response().unwrap().status(), 200);
}

fn a_line_end_after_a_body_does_not_start_the_next_head(setup: Setup) {
    let origin = Origin::echo();
    let gateway = setup
        .system("timeouts: {read_seconds: 1}")
        .start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    assert_eq!(
        client.ask(request("POST /", &[], "body") + "\r\n").status(),
        200
    );
    assert!(client.is_silent_for(ms(1200)));
    assert!(client.send("GET / HTTP/1.1\r\n").is_silent_for(ms(50)));
    assert_eq!(client.ask("host: a\r\n\r\n").status(), 200);
}
