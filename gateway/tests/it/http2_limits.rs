//! HTTP/2 clients that go past a limit, or send what would be ambiguous in HTTP/1.1.

use std::sync::mpsc;

use gateway_testkit::*;

use crate::endless_delay;

const MAX_CONCURRENT_STREAMS: u8 = 3;
const MAX_HEADER_LIST_SIZE: u8 = 6;
const REFUSED_STREAM: u32 = 7;
const CANCEL: u32 = 8;
const ENHANCE_YOUR_CALM: u32 = 11;
const VERDICTS: [u8; 3] = [Frame::HEADERS, Frame::RST_STREAM, Frame::GOAWAY];

on_both_drivers!(
    a_stream_past_the_limit_is_refused,
    a_header_list_past_the_limit_is_refused,
    a_client_that_resets_without_end_loses_its_own_connection,
    a_client_that_gives_up_on_injected_delays_keeps_its_connection,
    ambiguous_fields_are_refused_before_any_is_forwarded,
    a_body_of_the_wrong_length_is_never_forwarded_whole,
    prior_knowledge_is_refused_when_http2_is_off,
);

/// One worker, so that a bystander shares it with the client that misbehaves.
fn with_a_bystander(setup: Setup, test: impl FnOnce(&Gateway)) {
    let gateway = setup.one_worker().start(
        Routes::default()
            .route("held", [endless_delay()])
            .route("plain", []),
    );
    let mut bystander = Client::h2c(gateway.address);
    assert_eq!(bystander.get("/plain").status(), 200);
    test(&gateway);
    assert_eq!(bystander.get("/plain").status(), 200);
}

fn a_stream_past_the_limit_is_refused(setup: Setup) {
    with_a_bystander(setup, |gateway| {
        let (mut client, settings) = Frames::connect(gateway.address);
        let limit = settings.setting(MAX_CONCURRENT_STREAMS).unwrap();
        assert!((100..=1000).contains(&limit), "{limit}");
        for index in 0..=limit {
            client
                .request(2 * index + 1, "GET /held", &[], Frame::END_STREAM)
                .unwrap();
        }
        let verdict = client.next_of(&VERDICTS).unwrap();
        assert_eq!(
            (verdict.stream, verdict.error_code()),
            (2 * limit + 1, REFUSED_STREAM)
        );
        gateway.await_metric("faults_active", limit.into());
        drop(client);
        gateway.await_metric("requests_total status=499", limit.into());
    });
}

fn a_header_list_past_the_limit_is_refused(setup: Setup) {
    with_a_bystander(
        setup.system("limits: {max_head_bytes: 8192, max_headers: 20}"),
        |gateway| {
            let accepts = |fields: &[(&str, &str)]| {
                let (mut client, settings) = Frames::connect(gateway.address);
                assert_eq!(settings.setting(MAX_HEADER_LIST_SIZE), Some(8192));
                // The gateway may close before all of it is written.
                let _ = client.request(1, "GET /plain", fields, Frame::END_STREAM);
                client
                    .next_of(&VERDICTS)
                    .is_some_and(|verdict| verdict.is_200())
            };
            assert!(accepts(&[("x", &"a".repeat(7000))]));
            assert!(!accepts(&[("x", &"a".repeat(9000))]));
            assert!(!accepts(&[("x", "a"); 21]));
            let before = gateway.peak_memory();
            assert!(!accepts(&[("x", &"a".repeat(32 << 20))]));
            assert!(gateway.peak_memory() - before < 4096);
        },
    );
}

fn a_client_that_resets_without_end_loses_its_own_connection(setup: Setup) {
    with_a_bystander(setup, |gateway| {
        let (mut client, _) = Frames::connect(gateway.address);
        let mut ids = (1..).step_by(2);
        // In rounds that are each answered, so that this is a rate and not one burst.
        let mut round = || {
            for id in ids.by_ref().take(100) {
                client
                    .request(id, "GET /held", &[], Frame::END_STREAM)
                    .unwrap();
                client
                    .send(Frame::RST_STREAM, 0, id, &CANCEL.to_be_bytes())
                    .unwrap();
            }
            client
                .request(ids.next().unwrap(), "GET /plain", &[], Frame::END_STREAM)
                .unwrap();
            client.next_of(&VERDICTS).unwrap()
        };
        assert!(round().is_200(), "an ordinary number of resets is refused");
        let verdict = (0..50)
            .map(|_| round())
            .find(|verdict| !verdict.is_200())
            .unwrap();
        assert_eq!(
            (verdict.kind, verdict.error_code()),
            (Frame::GOAWAY, ENHANCE_YOUR_CALM)
        );
        gateway.await_metric("faults_active", 0);
    });
}

fn a_client_that_gives_up_on_injected_delays_keeps_its_connection(setup: Setup) {
    with_a_bystander(setup, |gateway| {
        let (mut client, _) = Frames::connect(gateway.address);
        let mut ids = (1..).step_by(2);
        for _ in 0..7 {
            let held: Vec<u32> = ids.by_ref().take(200).collect();
            for &id in &held {
                client
                    .request(id, "GET /held", &[], Frame::END_STREAM)
                    .unwrap();
            }
            gateway.await_metric("faults_active", 200);
            std::thread::sleep(ms(20));
            for id in held {
                client
                    .send(Frame::RST_STREAM, 0, id, &CANCEL.to_be_bytes())
                    .unwrap();
            }
            gateway.await_metric("faults_active", 0);
        }
        client
            .request(ids.next().unwrap(), "GET /plain", &[], Frame::END_STREAM)
            .unwrap();
        assert!(client.next_of(&VERDICTS).unwrap().is_200());
    });
}

fn ambiguous_fields_are_refused_before_any_is_forwarded(setup: Setup) {
    let origin = Origin::saying("real");
    let gateway = setup.start(Routes::main([origin.node()]));
    let accepts = |line, fields: &[(&str, &str)]| {
        let (mut client, _) = Frames::connect(gateway.address);
        client.request(1, line, fields, Frame::END_STREAM).unwrap();
        client.next_of(&VERDICTS).unwrap().is_200()
    };
    for field in [
        ("x", "a\r\nx-other: b"),
        ("x", "a\nb"),
        ("x", "a\0b"),
        ("x: a\r\ny", "b"),
        ("X-Upper", "a"),
        ("connection", "close"),
        ("transfer-encoding", "chunked"),
        ("upgrade", "websocket"),
        ("te", "gzip"),
        ("content-length", "5"),
        ("content-length", "+0"),
        ("host", "another"),
        (":path", "/again"),
    ] {
        assert!(!accepts("POST /", &[field]), "{field:?}");
    }
    assert!(!accepts(
        "POST /",
        &[("content-length", "0"), ("content-length", "5")]
    ));
    for line in [
        "GET /a b",
        "GET / HTTP/1.1\r\nx: y",
        "GET relative",
        "GET\r\n /",
        "GET ",
    ] {
        assert!(!accepts(line, &[]), "{line:?}");
    }
    assert!(accepts(
        "POST /",
        &[("te", "trailers"), ("content-length", "0")]
    ));
    assert_eq!(origin.request_count(), 1);
}

fn a_body_of_the_wrong_length_is_never_forwarded_whole(setup: Setup) {
    let (report, reports) = mpsc::channel();
    let origin = Origin::scripted(move |request, wire| {
        report.send(wire.read_body(request).is_ok()).unwrap();
        Ok(())
    });
    let gateway = setup.start(Routes::main([origin.node()]));
    for (sent, body) in [
        (1, "ab"),
        (2, "abcdGET /smuggled HTTP/1.1\r\nhost: a\r\n\r\n"),
    ] {
        let (mut client, _) = Frames::connect(gateway.address);
        client
            .request(1, "POST /", &[("content-length", "4")], 0)
            .unwrap();
        eventually_eq(sent, || origin.request_count());
        client
            .send(Frame::DATA, Frame::END_STREAM, 1, body.as_bytes())
            .unwrap();
        assert!(!client.next_of(&VERDICTS).unwrap().is_200());
        assert_eq!(reports.recv_timeout(PATIENCE), Ok(false), "{body}");
    }
}

fn prior_knowledge_is_refused_when_http2_is_off(setup: Setup) {
    let gateway = setup
        .system("http2: {enabled: false}")
        .start(Routes::main([]));
    let mut client = gateway.connect();
    assert!(client.ask("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").status() >= 400);
    assert_eq!(client.until_closed(), b"");
}
