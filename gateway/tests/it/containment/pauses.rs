//! A pause of the whole process is not held against its peers.

use std::sync::{Arc, Barrier, RwLock};
use std::thread::sleep;

use gateway_testkit::*;

on_both_drivers!(
    answers_that_came_during_a_pause_are_no_timeouts,
    nor_are_more_answers_on_warm_connections_than_there_are_buffers,
);

fn answers_that_came_during_a_pause_are_no_timeouts(setup: Setup) {
    let gate = Arc::new(RwLock::new(()));
    let (shut, origins_gate) = (gate.write().unwrap(), gate.clone());
    let origin = Origin::scripted(move |head, wire| {
        if head.method() != "PRI" {
            drop(origins_gate.read());
            return wire.reply(200, &[], "");
        }
        let mut frames = Frames::accept(wire, 1)?;
        let stream = frames.next_request()?;
        drop(origins_gate.read());
        frames.answer(stream, Frame::END_STREAM)?;
        frames.fall_silent()
    });
    let upstream = || origin.node().with("timeout_ms: 3000");
    let gateway = setup.start(
        Routes::default()
            .route("one", [upstream()])
            .route("two", [upstream().with("protocol: http2")]),
    );
    let mut clients = ["/two", "/one", "/one", "/one"].map(|target| gateway.begin_get(target));
    eventually_eq(4, || origin.request_count());
    sleep(ms(400));
    gateway.signal(Signal::STOP);
    sleep(ms(100));
    drop(shut);
    sleep(ms(3000));
    gateway.signal(Signal::CONT);
    assert_eq!(
        clients.each_mut().map(|client| client.response().status()),
        [200; 4]
    );
}

fn nor_are_more_answers_on_warm_connections_than_there_are_buffers(setup: Setup) {
    const CROWD: usize = 300;
    let (gate, all_connected) = (Arc::new(RwLock::new(())), Barrier::new(CROWD));
    let (shut, origins_gate) = (gate.write().unwrap(), gate.clone());
    let origin = Origin::scripted(move |head, wire| {
        if head.target() == "/warm" {
            all_connected.wait();
            return wire.reply(200, &[], "");
        }
        drop(origins_gate.read());
        wire.reply(200, &[], noise(30_000))
    });
    let gateway = setup.one_worker().start(
        Routes::default()
            .route("warm", [origin.node()])
            .route("timed", [origin.node().with("timeout_ms: 3000")]),
    );
    let mut clients: Vec<_> = (0..CROWD).map(|_| gateway.begin_get("/warm")).collect();
    for client in &mut clients {
        assert_eq!(client.response().status(), 200);
    }
    for client in &mut clients {
        client.send(request("GET /timed", &[], ""));
    }
    eventually_eq(2 * CROWD, || origin.request_count());
    gateway.signal(Signal::STOP);
    sleep(ms(100));
    drop(shut);
    sleep(ms(3000));
    gateway.signal(Signal::CONT);
    let is_whole = |answer: &Message| answer.status() == 200 && answer.body == noise(30_000);
    let answers = clients.iter_mut().map(Wire::response);
    assert_eq!(answers.filter(is_whole).count(), CROWD);
}
