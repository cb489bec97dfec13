use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;
use std::{fs, thread};

use gateway_testkit::{
    Gateway, Origin, PATIENCE, Routes, Signal, eventually, eventually_eq, json, ms,
};

use crate::etcd::Etcd;
use crate::*;

#[test]
fn killing_the_leader_fails_no_request_and_loses_no_acknowledged_write() {
    let Some(mut etcd) = Etcd::running(3) else {
        return;
    };
    let origin = Origin::saying("ok");
    let gateways: [_; 3] = etcd.gateways(&Routes::main([origin.node()]));
    let acknowledged = [(); 3].map(|()| Mutex::new(Vec::new()));
    let (stopped, began) = (AtomicBool::new(false), Instant::now());
    let goes_on = || !stopped.load(SeqCst) && began.elapsed() < 2 * PATIENCE;
    let advance = || {
        for names in &acknowledged {
            let goal = names.lock().unwrap().len() + 5;
            eventually("each node takes writes", || {
                names.lock().unwrap().len() >= goal
            });
        }
    };
    thread::scope(|scope| {
        for (node, (gateway, names)) in gateways.iter().zip(&acknowledged).enumerate() {
            scope.spawn(move || {
                let mut client = gateway.connect();
                while goes_on() {
                    assert_eq!(client.get("/").outcome(), (200, "ok"));
                }
            });
            scope.spawn(move || {
                for name in (0..)
                    .map(|index| format!("r{node}-{index}"))
                    .take_while(|_| goes_on())
                {
                    let answer = gateway.admin_json("POST /api/routes", &route(&name));
                    match answer.status() {
                        201 => names.lock().unwrap().push(name),
                        status => assert_eq!(status, 503, "{answer:?}"),
                    }
                    thread::sleep(ms(20));
                }
            });
        }
        advance();
        let leader = etcd.leader();
        etcd.members[leader].kill();
        advance();
        stopped.store(true, SeqCst);
    });

    // A node that starts now knows only what the surviving members kept.
    let [witness] = etcd.gateways(&quiet());
    let export = |gateway: &Gateway| gateway.admin("GET /api/config/export").body;
    eventually("the nodes converge", || {
        gateways
            .iter()
            .all(|gateway| export(gateway) == export(&witness))
    });
    let kept = route_names(&witness);
    for names in acknowledged {
        let names = names.into_inner().unwrap();
        assert_eq!(
            Vec::from_iter(kept.iter().filter(|name| names.contains(name)).cloned()),
            names
        );
    }
}

#[test]
fn nodes_move_away_from_a_frozen_member() {
    let Some(etcd) = Etcd::running(3) else { return };
    let leader = etcd.leader();
    let frozen = (leader + 1) % 3;
    let [moving, steady] = [frozen, leader].map(|member| etcd.setup_from(member).start(quiet()));
    await_status([&moving, &steady], 200);
    assert_eq!(
        drill(
            &moving,
            "fault: {abort: {http_status: 503, vars: [[uri, /drill]]}}"
        ),
        201
    );
    etcd.members[frozen].signal(Signal::STOP);
    eventually_eq(200, || put_main(&steady, 501));
    await_status([&moving], 501);
    assert_eq!(
        (put_main(&moving, 502), moving.get("/drill").status()),
        (200, 503)
    );
    await_status([&steady], 502);
}

#[test]
fn without_etcd_a_node_serves_refuses_writes_and_ends_its_experiments() {
    let Some(etcd) = Etcd::running(1) else { return };
    let [gateway] = etcd.gateways(&answering(501));
    assert_eq!(drill(&gateway, ""), 201);
    etcd.members[0].signal(Signal::STOP);
    assert_eq!(
        (put_main(&gateway, 502), drill(&gateway, "name: other")),
        (503, 503)
    );
    await_report([&gateway], "/reason", "this node lost etcd");
    assert_eq!(
        (
            gateway.get("/").status(),
            gateway.admin("GET /readyz").status()
        ),
        (501, 200)
    );

    // Neither the experiment nor the refused writes come back with etcd.
    etcd.members[0].signal(Signal::CONT);
    eventually_eq(0, || etcd.count("experiments"));
    assert_eq!(
        (
            gateway.admin("POST /api/config/reload").status(),
            gateway.get("/").status()
        ),
        (200, 501)
    );
    assert_eq!(drill(&gateway, ""), 201);
}

#[test]
fn a_member_that_answers_but_has_no_quorum_counts_as_lost() {
    let Some(mut etcd) = Etcd::running(2) else {
        return;
    };
    let [gateway] = etcd.gateways(&answering(501));
    assert_eq!(drill(&gateway, ""), 201);
    etcd.members[1].kill();
    await_report([&gateway], "/reason", "this node lost etcd");
    assert_eq!(gateway.get("/").status(), 501);
}

#[test]
fn a_halt_without_etcd_outlasts_an_upgrade_and_then_reaches_the_fleet() {
    let Some(mut etcd) = Etcd::running(1) else {
        return;
    };
    let [first, second] = etcd.gateways(&answering(501));
    assert_eq!(put_main(&first, 502), 200);
    await_status([&second], 502);
    etcd.members[0].kill();
    let statuses = first.under_load("/", |load| {
        first.upgrade();
        load.advance(100);
    });
    assert_eq!(Vec::from_iter(statuses.into_keys()), [502]);
    eventually("the old process ends", || first.has_exited());

    assert_eq!(
        first.admin("POST /api/halt").json(),
        json!({"status": "halted", "scope": "node"})
    );
    assert_eq!(
        (
            first.admin("DELETE /api/halt").status(),
            first.get("/").status(),
            second.get("/").status()
        ),
        (503, 200, 502)
    );
    first.upgrade();
    etcd.start();
    await_status([&first, &second], 200);
    assert!(etcd.get("halt").unwrap().contains("admin API"));
}

#[test]
fn a_halt_without_etcd_outlasts_a_restart() {
    let Some(mut etcd) = Etcd::planned(1) else {
        return;
    };
    let setup = etcd.setup().system("state_dir: state");
    assert_eq!(
        setup.start(answering(501)).admin("POST /api/halt").json()["scope"],
        "node"
    );
    etcd.start();
    let gateway = setup.launch();
    await_ready(&gateway);
    assert_eq!(gateway.get("/").status(), 200);
    eventually("etcd has the halt", || etcd.get("halt").is_some());
}

#[test]
fn a_node_started_before_etcd_says_so_and_keeps_trying() {
    let Some(mut etcd) = Etcd::planned(1) else {
        return;
    };
    let gateway = etcd.setup().start(answering(501));
    assert!(
        gateway
            .log
            .wait_for("etcd is unreachable")
            .contains(&etcd.members[0].address.to_string())
    );
    let statuses = ["GET /healthz", "GET /readyz"].map(|call| gateway.admin(call).status());
    assert_eq!(
        (statuses, put_main(&gateway, 502), gateway.get("/").status()),
        ([200, 503], 503, 404)
    );
    assert_eq!(
        gateway.admin("GET /api/status").json()["etcd"]["connected"],
        false
    );
    etcd.start();
    await_status([&gateway], 501);
}

#[test]
fn a_node_catches_up_after_a_compaction_and_after_etcd_is_replaced() {
    let Some(mut etcd) = Etcd::running(1) else {
        return;
    };
    let [gateway] = etcd.gateways(&answering(501));
    assert_eq!(
        gateway
            .admin_json("POST /api/routes", &route("old"))
            .status(),
        201
    );
    gateway.signal(Signal::STOP);
    etcd.members[0].kill();
    etcd.start();
    etcd.delete("routes/old");
    etcd.put("policies/main", &answering(502).policies[0]);
    etcd.call("kv/compaction", json!({"revision": etcd.put("other", "")}));
    gateway.signal(Signal::CONT);
    await_status([&gateway], 502);
    assert_eq!(route_names(&gateway), ["main"]);

    // As after a restore from an old backup, the revision goes back.
    etcd.members[0].kill();
    fs::remove_dir_all(etcd.home.path("m0")).unwrap();
    etcd.start();
    etcd.put("policies/main", &answering(504).policies[0]);
    etcd.put("routes/new", json!({"policy": "main"}));
    await_status([&gateway], 504);
}
