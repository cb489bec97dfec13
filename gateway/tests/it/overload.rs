//! More clients than the gateway may or can take.

use gateway_testkit::*;

on_both_drivers!(
    past_the_connection_limit_a_client_waits_its_turn,
    out_of_descriptors_those_admitted_are_served_without_spinning,
);

fn past_the_connection_limit_a_client_waits_its_turn(setup: Setup) {
    let gateway = setup
        .system("limits: {max_connections: 4}")
        .start(Routes::main([]));
    let mut admitted: Vec<Wire> = (0..4).map(|_| gateway.connect()).collect();
    gateway.await_metric("connections_active", 4);
    let mut waiting = gateway.begin_get("/");
    assert!(waiting.is_silent_for(ms(200)));
    assert!(
        admitted
            .iter_mut()
            .all(|client| client.get("/").status() == 200)
    );
    admitted.pop();
    assert_eq!(waiting.response().status(), 200);
    gateway.log.wait_for("max_connections");
}

fn out_of_descriptors_those_admitted_are_served_without_spinning(setup: Setup) {
    if !has_program("prlimit") {
        return;
    }
    let origin = Origin::scripted(|_, wire| {
        std::thread::sleep(ms(50));
        wire.reply(200, &[], "real")
    });
    let gateway = setup
        .wrapped_in(&["prlimit", "--nofile=128"])
        .start(Routes::main([origin.node()]));
    let mut admitted: Vec<Wire> = (0..40).map(|_| gateway.connect()).collect();
    gateway.await_metric("connections_active", 40);
    let surplus: Vec<Wire> = (0..120).map(|_| gateway.connect()).collect();
    gateway.log.wait_for("must wait");

    // More requests at once than there are descriptors for upstreams.
    for client in &mut admitted {
        client.send(request("GET /", &[], ""));
    }
    for client in &mut admitted {
        assert_eq!(client.response().outcome(), (200, "real"));
    }
    assert!(origin.connections() < 40);
    assert_eq!(gateway.admin("GET /healthz").status(), 200);

    let before = gateway.cpu_time();
    std::thread::sleep(ms(1000));
    let spent = gateway.cpu_time() - before;
    assert!(spent < ms(250), "{spent:?}");

    drop((admitted, surplus));
    assert_eq!(gateway.statuses("/", 8), [(200, 8)].into());
}
