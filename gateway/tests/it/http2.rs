//! Streams that share a connection, from a client or to an origin.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use gateway_testkit::*;

use crate::endless_delay;

const WINDOW_UPDATE: u8 = 8;

on_both_drivers!(
    an_unread_or_delayed_stream_blocks_no_neighbour_and_takes_no_memory,
    a_drain_sends_goaway_and_finishes_every_stream,
    an_upgrade_sends_goaway_and_loses_no_stream,
    clients_share_a_connection_to_an_origin,
    an_origins_stream_limit_is_respected,
    an_origins_goaway_fails_no_request,
    split_cookies_are_joined_for_an_http_1_origin,
    a_hang_within_a_body_leaves_the_window_to_other_streams,
    a_drain_waits_for_a_reader_that_has_paused,
    batches_of_answers_that_find_the_socket_full_arrive_whole,
    a_silent_origin_holds_up_its_waiters_only_once,
);

/// Returns once the count has stood still for a while.
fn await_standstill(count: &AtomicUsize) {
    eventually("the sender is held back", || {
        let before = count.load(SeqCst);
        thread::sleep(ms(200));
        before > 0 && count.load(SeqCst) == before
    });
}

fn an_unread_or_delayed_stream_blocks_no_neighbour_and_takes_no_memory(setup: Setup) {
    const BLOCK: &[u8] = &[0; 1 << 16];
    let [downloaded, uploaded] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let flood = |body: Outgoing, sent: &AtomicUsize| {
        (0..1024).try_for_each(|_| {
            body.send(BLOCK)
                .inspect(|()| _ = sent.fetch_add(BLOCK.len(), SeqCst))
        })
    };
    let origin = Service::start(ServiceOptions::default(), {
        let downloaded = downloaded.clone();
        move |request, responder| match request.head.target() {
            "/flood" => flood(responder.head(200, &[]), &downloaded),
            _ => responder.reply(200, request.into_message()?.body),
        }
    });
    let routes =
        Routes::default()
            .route("held", [endless_delay()])
            .matching("main", "", [origin.node()]);
    let gateway = setup.one_worker().start(routes);
    let mut client = Client::h2c(gateway.address);
    let assert_served = |client: &mut Client| {
        let (upload, call) = client.begin_post("/echo", &[]);
        upload
            .send(noise(500_000))
            .and_then(|()| upload.finish(&[]))
            .unwrap();
        assert!(call.response().unwrap().body == noise(500_000));
    };
    assert_served(&mut client);
    let idle = gateway.peak_memory();

    let _unread = [(); 4].map(|()| client.begin_get("/flood", &[]).head().unwrap());
    let _delayed = [(); 4].map(|()| {
        let ((upload, call), uploaded) = (client.begin_post("/held", &[]), uploaded.clone());
        thread::spawn(move || flood(upload, &uploaded));
        call
    });
    await_standstill(&downloaded);
    await_standstill(&uploaded);
    assert_served(&mut client);
    let growth = gateway.peak_memory() - idle;
    assert!(growth < 8192, "{growth} KiB");
    assert_eq!(origin.connections(), 1);
}

/// Sends the signal with streams open, and returns how many were answered.
fn assert_no_stream_lost(gateway: &Gateway, signal: Signal) -> u64 {
    const HELD: u32 = 10;
    let (mut client, _) = Frames::connect(gateway.address);
    let mut ids = (1..).step_by(2);
    for id in ids.by_ref().take(HELD as usize) {
        client
            .request(id, "GET /held", &[], Frame::END_STREAM)
            .unwrap();
    }
    gateway.await_metric("faults_active", HELD.into());
    gateway.signal(signal);
    let (mut answered, mut last) = (Vec::new(), u32::MAX);
    while let Some(frame) = client.next_of(&[Frame::HEADERS, Frame::RST_STREAM, Frame::GOAWAY]) {
        if frame.kind != Frame::GOAWAY {
            assert!(frame.is_200(), "{frame:?}");
            answered.push(frame.stream);
            continue;
        }
        assert_eq!(frame.error_code(), 0);
        if last == u32::MAX {
            // Stands for a request that was on its way when the first GOAWAY was sent.
            client
                .request(ids.next().unwrap(), "GET /held", &[], Frame::END_STREAM)
                .unwrap();
        }
        last = frame.last_stream();
    }
    answered.sort_unstable();
    assert_eq!(answered, Vec::from_iter((1..=2 * HELD + 1).step_by(2)));
    assert_eq!(last, 2 * HELD + 1);
    drop(client);
    assert_eq!(gateway.exit_code(), 0);
    answered.len() as u64
}

fn a_drain_sends_goaway_and_finishes_every_stream(setup: Setup) {
    let origin = Origin::saying("real");
    let gateway = setup.start(Routes::main([endless_delay(), origin.node()]));
    assert_eq!(
        assert_no_stream_lost(&gateway, Signal::TERM),
        origin.request_count() as u64
    );
}

fn an_upgrade_sends_goaway_and_loses_no_stream(setup: Setup) {
    let origin = Origin::saying("real");
    let routes = Routes::default()
        .route("held", [endless_delay(), origin.node()])
        .route("next", []);
    let gateway = setup.start(routes);
    let answered = assert_no_stream_lost(&gateway, Signal::USR2);
    gateway.await_metric("requests_total route=held status=200", answered);
    assert_eq!(Client::h2c(gateway.address).get("/next").status(), 200);
}

/// Answers `/meet` only once this many requests for it are open at once, and others at once.
fn meeting_origin(size: usize, max_streams: Option<u32>) -> Service {
    let meeting = Barrier::new(size);
    Service::start(
        ServiceOptions {
            max_streams,
            ..ServiceOptions::default()
        },
        move |request, responder| {
            if request.head.target() == "/meet" {
                meeting.wait();
            }
            responder.reply(200, request.into_message()?.body)
        },
    )
}

fn meet(gateway: &Gateway, size: usize) {
    assert_eq!(gateway.get("/").status(), 200);
    let clients: Vec<Wire> = (0..size).map(|_| gateway.begin_get("/meet")).collect();
    for mut client in clients {
        assert_eq!(client.response().status(), 200);
    }
}

fn clients_share_a_connection_to_an_origin(setup: Setup) {
    let origin = meeting_origin(30, None);
    meet(&setup.one_worker().start(Routes::main([origin.node()])), 30);
    assert_eq!(origin.connections(), 1);
}

fn an_origins_stream_limit_is_respected(setup: Setup) {
    let origin = meeting_origin(12, Some(3));
    meet(&setup.one_worker().start(Routes::main([origin.node()])), 12);
    assert_eq!(origin.connections(), 4);
}

fn an_origins_goaway_fails_no_request(setup: Setup) {
    let origin = meeting_origin(2, None);
    let gateway = setup.one_worker().start(Routes::main([origin.node()]));
    let mut open = gateway.begin_get("/meet");
    eventually_eq(1, || origin.running());
    let mut poster = gateway.connect();
    let seen = gateway.under_load("/", |load| {
        for _ in 0..10 {
            origin.go_away();
            assert_eq!(
                poster.ask(request("POST /", &[], "pay")).outcome(),
                (200, "pay")
            );
            load.advance(30);
        }
    });
    assert_eq!(Vec::from_iter(seen.keys().copied()), [200]);
    assert_eq!(
        [gateway.get("/meet").status(), open.response().status()],
        [200, 200]
    );
    assert_eq!(origin.requests().len() as u64, seen[&200] + 12);
    assert!(origin.connections() > 5);
}

fn split_cookies_are_joined_for_an_http_1_origin(setup: Setup) {
    let origin = Origin::saying("");
    let gateway = setup.start(Routes::main([origin.node()]));
    let (mut client, _) = Frames::connect(gateway.address);
    client
        .request(
            1,
            "GET /",
            &[("cookie", "a=1"), ("cookie", "b=2")],
            Frame::END_STREAM,
        )
        .unwrap();
    assert!(client.next_of(&[Frame::HEADERS]).unwrap().is_200());
    assert_eq!(origin.last_request().all("cookie"), ["a=1; b=2"]);
}

fn a_hang_within_a_body_leaves_the_window_to_other_streams(setup: Setup) {
    let origin = Origin::saying(noise(60_000));
    let hang = fault("interrupt: {mode: hang, after_bytes: 3000, vars: [[uri, '==', /hang]]}");
    let gateway = setup.start(Routes::main([hang, origin.node()]));
    // It never widens the connection's window of 65,535 bytes, which is enough for both.
    let (mut client, _) = Frames::connect(gateway.address);
    for (id, line, length) in [(1, "GET /hang", 3000), (3, "GET /", 60_000)] {
        client.request(id, line, &[], Frame::END_STREAM).unwrap();
        let mut received = 0;
        while received < length {
            received += client.next_of(&[Frame::DATA]).unwrap().payload.len();
        }
    }
    assert_eq!(gateway.metric("faults_active"), 1);
}

fn a_drain_waits_for_a_reader_that_has_paused(setup: Setup) {
    const SIZE: usize = 1 << 20;
    let origin = Origin::saying(noise(SIZE));
    let gateway = setup.start(Routes::main([origin.node()]));
    let (mut client, _) = Frames::connect(gateway.address);
    client.request(1, "GET /", &[], Frame::END_STREAM).unwrap();
    let widen = |client: &mut Frames, stream| {
        client
            .send(WINDOW_UPDATE, 0, stream, &(SIZE as u32).to_be_bytes())
            .unwrap()
    };
    widen(&mut client, 0);
    widen(&mut client, 1);
    eventually_eq(1, || origin.request_count());
    gateway.signal(Signal::TERM);
    thread::sleep(ms(4500));
    widen(&mut client, 0);
    let frames = std::iter::from_fn(|| client.next_of(&[Frame::DATA]));
    assert_eq!(frames.map(|frame| frame.payload.len()).sum::<usize>(), SIZE);
}

/// Together they are more than the kernel buffers.
fn batches_of_answers_that_find_the_socket_full_arrive_whole(setup: Setup) {
    const STREAMS: usize = 200;
    const SIZE: usize = 60_001;
    let origin = Origin::saying(noise(SIZE));
    let gateway = setup.start(Routes::main([origin.node()]));
    let (mut client, _) = Frames::connect(gateway.address);
    let window = ((STREAMS * SIZE) as u32).to_be_bytes();
    client.send(WINDOW_UPDATE, 0, 0, &window).unwrap();
    for stream in (1..).step_by(2).take(STREAMS) {
        client
            .request(stream, "GET /", &[], Frame::END_STREAM)
            .unwrap();
    }
    gateway.await_metric("request_outcomes_total outcome=answered", STREAMS as u64);
    let (mut bodies, mut ended) = (vec![Vec::new(); STREAMS], 0);
    while ended < STREAMS {
        let frame = client.next_of(&[Frame::DATA]).unwrap();
        ended += usize::from(frame.flags & Frame::END_STREAM);
        bodies[frame.stream as usize / 2].extend(frame.payload);
    }
    assert!(bodies == vec![noise(SIZE); STREAMS]);
}

fn a_silent_origin_holds_up_its_waiters_only_once(setup: Setup) {
    let silent = Origin::scripted(|_, _| Ok(()));
    let healthy = Service::start(ServiceOptions::default(), |_, responder| {
        responder.reply(200, "here")
    });
    let targets = upstream(&[silent.port, healthy.port]).with("protocol: http2");
    let gateway = setup
        .one_worker()
        .system("timeouts: {connection_seconds: 2}")
        .start(Routes::main([targets]));
    let clients: Vec<Wire> = (0..12).map(|_| gateway.begin_get("/")).collect();
    clients
        .into_iter()
        .for_each(|mut client| assert_eq!(client.response().outcome(), (200, "here")));
    assert_eq!(silent.connections(), 1);
}
