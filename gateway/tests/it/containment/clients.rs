//! Clients at the connection limit.

use std::sync::{Arc, RwLock};
use std::thread::sleep;

use gateway_testkit::*;

on_both_drivers!(
    the_longest_idle_connections_make_room_on_whichever_worker,
    an_idle_http2_connection_makes_room_and_a_busy_one_does_not,
    a_drain_at_the_limit_serves_the_queue,
    a_drain_serves_the_client_that_it_admits_as_its_last_one_leaves,
);

fn the_longest_idle_connections_make_room_on_whichever_worker(setup: Setup) {
    let gateway = setup
        .system("limits: {max_connections: 12}")
        .start(Routes::main([]));
    let mut clients: Vec<Wire> = (0..12).map(|_| gateway.connect()).collect();
    clients.reverse();
    let (_, since_first_request) = timed(|| {
        for (index, client) in clients.iter_mut().enumerate() {
            assert_eq!(client.get("/").status(), 200);
            sleep(ms(if index == 5 { 500 } else { 0 }));
        }
        clients.push(gateway.begin_get("/"));
        assert_eq!(clients[12].response().status(), 200);
    });
    assert!(since_first_request >= ms(990));
    for _ in 0..5 {
        clients.push(gateway.begin_get("/"));
        assert_eq!(clients.last_mut().unwrap().response().status(), 200);
    }
    let is_open: Vec<bool> = clients[..12]
        .iter_mut()
        .map(|client| client.try_ask(request("GET /", &[], "")).is_ok())
        .collect();
    assert_eq!(is_open, [[false; 6], [true; 6]].concat());
}

fn an_idle_http2_connection_makes_room_and_a_busy_one_does_not(setup: Setup) {
    let stuck = Origin::scripted(|_, _| Ok(()));
    let routes = Routes::default()
        .route("stuck", [stuck.node()])
        .route("quick", []);
    let gateway = setup.system("limits: {max_connections: 2}").start(routes);
    let [mut busy, mut idle] = [(); 2].map(|()| Frames::connect(gateway.address).0);
    busy.request(1, "GET /stuck", &[], Frame::END_STREAM)
        .unwrap();
    eventually_eq(1, || stuck.request_count());
    idle.request(1, "GET /quick", &[], Frame::END_STREAM)
        .unwrap();
    assert!(idle.next_of(&[Frame::HEADERS]).unwrap().is_200());

    assert_eq!(gateway.get("/quick").status(), 200);
    let goodbye = idle.next_of(&[Frame::GOAWAY]).unwrap();
    assert_eq!((goodbye.error_code(), goodbye.last_stream()), (0, 1));
    busy.request(3, "GET /quick", &[], Frame::END_STREAM)
        .unwrap();
    assert!(
        busy.next_of(&[Frame::HEADERS, Frame::GOAWAY])
            .unwrap()
            .is_200()
    );
}

fn a_drain_at_the_limit_serves_the_queue(setup: Setup) {
    let gate = Arc::new(RwLock::new(()));
    let (shut, origins_gate) = (gate.write().unwrap(), gate.clone());
    let origin = Origin::scripted(move |_, wire| {
        drop(origins_gate.read());
        wire.reply(200, &[], "real")
    });
    let gateway = setup
        .system("limits: {max_connections: 5}")
        .start(Routes::main([origin.node()]));
    let clients: Vec<Wire> = (0..20).map(|_| gateway.begin_get("/")).collect();
    eventually_eq(5, || origin.request_count());
    gateway.signal(Signal::TERM);
    gateway.log.wait_for("draining");
    sleep(ms(200));
    drop(shut);
    std::thread::scope(|scope| {
        for mut client in clients {
            scope.spawn(move || assert_eq!(client.response().outcome(), (200, "real")));
        }
    });
    assert_eq!(gateway.exit_code(), 0);
}

fn a_drain_serves_the_client_that_it_admits_as_its_last_one_leaves(setup: Setup) {
    let gateway = (setup.one_worker())
        .system("limits: {max_connections: 1}")
        .start(Routes::main([]));
    let mut leaving = gateway.connect();
    leaving.send("GET / HT");
    let mut queued = gateway.begin_get("/");
    gateway.log.wait_for("new clients must wait");
    gateway.signal(Signal::TERM);
    gateway.log.wait_for("draining");
    sleep(ms(50));
    // The worker then finds room for the client just as it is due to ask whether any is left.
    gateway.signal(Signal::STOP);
    sleep(ms(20));
    drop(leaving);
    sleep(ms(20));
    gateway.signal(Signal::CONT);
    assert_eq!(queued.response().status(), 200);
    drop(queued);
    assert_eq!(gateway.exit_code(), 0);
}
