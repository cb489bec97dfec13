//! SIGTERM and SIGINT.

use std::net::TcpStream;

use gateway_testkit::*;

use crate::endless_delay;

on_both_drivers!(
    what_is_in_flight_finishes_and_injected_waits_are_cut_short,
    a_throttle_and_a_hang_end_with_the_body_whole,
    an_idle_connection_gets_a_second_for_one_more_request,
    the_shutdown_timeout_ends_a_request_that_would_not,
);

fn what_is_in_flight_finishes_and_injected_waits_are_cut_short(setup: Setup) {
    let origin = Origin::echo();
    let routes = Routes::default()
        .route("held", [endless_delay(), origin.node()])
        .route("upload", [origin.node()]);
    let gateway = setup.start(routes);
    let (mut held, mut uploading) = (gateway.begin_get("/held"), gateway.connect());
    uploading.send(request("POST /upload", &["content-length: 8"], "") + "half");
    gateway.await_metric("faults_active", 1);
    eventually_eq(1, || origin.request_count());

    gateway.signal(Signal::TERM);
    let released = held.response();
    assert_eq!(
        (released.status(), released.header("connection")),
        (200, Some("close"))
    );
    assert_eq!(gateway.admin("GET /readyz").status(), 503);
    eventually("the port is closed", || {
        TcpStream::connect(gateway.address).is_err()
    });
    let finished = uploading.ask("more");
    assert_eq!(
        (finished.text(), finished.header("connection")),
        ("halfmore", Some("close"))
    );
    drop((held, uploading));
    assert_eq!(gateway.exit_code(), 0);
}

fn a_throttle_and_a_hang_end_with_the_body_whole(setup: Setup) {
    let origin = Origin::saying(noise(100_000));
    let routes = Routes::default()
        .route(
            "throttle",
            [fault("throttle: {bytes_per_second: 10}"), origin.node()],
        )
        .route(
            "hang",
            [
                fault("interrupt: {mode: hang, after_bytes: 10}"),
                origin.node(),
            ],
        );
    let gateway = setup.start(routes);
    let clients = ["/throttle", "/hang"].map(|target| gateway.begin_get(target));
    gateway.await_metric("faults_active", 2);
    gateway.signal(Signal::INT);
    for mut client in clients {
        assert!(client.response().body == noise(100_000));
    }
    assert_eq!(gateway.exit_code(), 0);
}

fn an_idle_connection_gets_a_second_for_one_more_request(setup: Setup) {
    let gateway = setup.start(Routes::main([]));
    let [mut busy, mut quiet] = [(); 2].map(|()| gateway.connect());
    assert_eq!(
        [busy.get("/").status(), quiet.get("/").status()],
        [200, 200]
    );
    let (rest, took) = timed(|| {
        gateway.signal(Signal::TERM);
        eventually("an answer is the last", || {
            busy.get("/").header("connection") == Some("close")
        });
        quiet.until_closed()
    });
    assert!(
        rest.is_empty() && took >= ms(1000),
        "{rest:?} after {took:?}"
    );
    drop((busy, quiet));
    assert_eq!(gateway.exit_code(), 0);
}

fn the_shutdown_timeout_ends_a_request_that_would_not(setup: Setup) {
    let origin = Origin::scripted(|_, wire| {
        wire.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            .write_chunk(b"half")
    });
    let gateway = setup
        .system("timeouts: {shutdown_timeout_seconds: 1}")
        .start(Routes::main([origin.node()]));
    let mut client = gateway.connect();
    let mut head = client.send("GET / HTTP/1.0\r\n\r\n").read_head().unwrap();
    let (code, took) = timed(|| {
        gateway.signal(Signal::TERM);
        gateway.exit_code()
    });
    assert!(
        code == 0 && took >= ms(1000) && took < PATIENCE / 2,
        "{code} after {took:?}"
    );
    assert!(
        client.read_body(&mut head).is_err(),
        "a cut body looks whole"
    );
}
