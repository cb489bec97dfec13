use std::thread;
use std::time::Duration;

use gateway_testkit::*;

use super::Pair;
use super::origin::{EVENTS, FILE_SIZE};

pub struct Case {
    pub name: &'static str,
    /// The keys of a fault node, or none.
    fault: &'static str,
    after_upstream: bool,
    pub check: fn(&Pair),
}

impl Case {
    const fn new(name: &'static str, fault: &'static str, check: fn(&Pair)) -> Self {
        Self {
            name,
            fault,
            after_upstream: false,
            check,
        }
    }

    const fn after_upstream(self) -> Self {
        Self {
            after_upstream: true,
            ..self
        }
    }

    pub fn chain(&self, upstream: Node) -> Vec<Node> {
        match (self.fault, self.after_upstream) {
            ("", _) => vec![upstream],
            (keys, false) => vec![fault(keys), upstream],
            (keys, true) => vec![upstream, fault(keys)],
        }
    }
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    Case::new("plain", "", passes_through),
    Case::new("large", "", streams_a_large_body_both_ways),
    Case::new("trailers", "", passes_trailers_both_ways),
    Case::new("leave-download", "", leaving_ends_the_origins_answer),
    Case::new("cut-upload", "", a_cut_upload_is_not_whole),
    Case::new("cut-download", "", a_cut_download_is_not_whole),
    Case::new("leave-delay", "delay: {duration: 3600}", leaving_ends_the_wait),
    Case::new("delay", "delay: {duration: 100ms}", |pair| is_late(pair, "delay")),
    Case::new("uniform", "delay: {min: 100ms, max: 150ms}", |pair| is_late(pair, "delay")),
    Case::new("log-normal", "delay: {p50: 150ms, p99: 165ms}", |pair| is_late(pair, "delay")),
    Case::new("abort", "abort: {http_status: 503, body: $scheme $protocol}", |pair| is_aborted(pair, 0)),
    Case::new("late-abort", "abort: {http_status: 503, body: $scheme $protocol}", |pair| is_aborted(pair, 1)).after_upstream(),
    Case::new("reset", "interrupt: {mode: reset}", |pair| is_struck(pair, RESET, 0)),
    Case::new("close", "interrupt: {mode: close}", |pair| is_struck(pair, CLOSE, 0)),
    Case::new("garbage", "interrupt: {mode: garbage}", |pair| is_struck(pair, GARBAGE, 0)),
    Case::new("late-reset", "interrupt: {mode: reset}", |pair| is_struck(pair, RESET, 1)).after_upstream(),
    Case::new("hang", "interrupt: {mode: hang, duration: 100ms}", |pair| is_late(pair, "interrupt")),
    Case::new("endless-hang", "interrupt: {mode: hang}", leaving_ends_the_wait),
    Case::new("body-reset", "interrupt: {mode: reset, after_bytes: 1000}", is_cut_after_1000_bytes),
    Case::new("body-close", "interrupt: {mode: close, after_bytes: 1000}", is_cut_after_1000_bytes),
    Case::new("body-hang", "interrupt: {mode: hang, duration: 100ms, after_bytes: 1000}", |pair| is_late(pair, "interrupt")),
    Case::new("event-close", "interrupt: {mode: close, after_events: 2}", is_cut_after_two_events),
    Case::new("event-garbage", "interrupt: {mode: garbage, after_events: 2}", is_cut_after_two_events),
    Case::new("event-hang", "interrupt: {mode: hang, after_events: 2}", stalls_after_two_events),
    Case::new("throttle", "throttle: {bytes_per_second: 125000}", |pair| is_late(pair, "throttle")),
    Case::new("headers", "from_headers: {}", obeys_fault_headers),
];

pub const PACKET_LOSS: Case = Case::new(
    "loss",
    "packet_loss: {loss: 10, vars: [[http_x_lossy, '==', '1']]}",
    loses_packets,
);

const LATE: Duration = ms(100);

/// What hyper's error says on HTTP/1 and on HTTP/2.
type Symptoms = [&'static str; 2];
const RESET: Symptoms = ["ConnectionReset", "INTERNAL_ERROR"];
const CLOSE: Symptoms = ["IncompleteMessage", "CANCEL"];
const GARBAGE: Symptoms = ["Parse", "PROTOCOL_ERROR"];

fn passes_through(pair: &Pair) {
    let (mut client, target) = (pair.connect(), pair.target("new?a=%2F"));
    for _ in 0..2 {
        let answer = client
            .begin_get(&target, &["x-tenant: acme"])
            .response()
            .unwrap();
        assert_eq!(answer.outcome(), (201, "made"));
    }
    let request = pair.forwarded().pop().unwrap();
    let version = if pair.back.is_http2() {
        "HTTP/2.0"
    } else {
        "HTTP/1.1"
    };
    assert_eq!(request.start_line, format!("GET {target} {version}"));
    assert_eq!(request.header("x-tenant"), Some("acme"));
    assert_eq!(request.header("x-forwarded-proto"), Some(scheme(pair)));
}

fn scheme(pair: &Pair) -> &'static str {
    if pair.front.is_tls() { "https" } else { "http" }
}

fn streams_a_large_body_both_ways(pair: &Pair) {
    let (body, mut client) = (noise(4 << 20), pair.connect());
    let (upload, call) = client.begin_post(&pair.target("echo"), &[]);
    // The first piece comes back before the second is sent, so neither body is held back.
    upload.send("!").unwrap();
    let mut echo = call.head().unwrap();
    assert_eq!(echo.next_piece().unwrap().unwrap(), "!");
    thread::scope(|scope| {
        scope.spawn(|| {
            body.chunks(50_000)
                .try_for_each(|piece| upload.send(piece.to_vec()))
                .unwrap();
            upload.finish(&[]).unwrap();
        });
        assert!(echo.into_message().unwrap().body == body);
    });
}

fn passes_trailers_both_ways(pair: &Pair) {
    let mut client = pair.connect();
    let (upload, call) =
        client.begin_post(&pair.target("echo"), &["te: trailers", "trailer: x-sum"]);
    upload.send("body").unwrap();
    upload.finish(&["x-sum: 42"]).unwrap();
    let answer = call.response().unwrap();
    assert_eq!(answer.text(), "body");
    assert_eq!(answer.trailers, [("x-echoed".into(), "x-sum=42".into())]);
}

fn leaving_ends_the_origins_answer(pair: &Pair) {
    let mut client = pair.connect();
    let mut events = client
        .begin_get(&pair.target("events"), &[])
        .head()
        .unwrap();
    read_at_least(&mut events, EVENTS.concat().len());
    assert_eq!(pair.origin.running(), 1);
    drop((events, client));
    eventually_eq(0, || pair.origin.running());
}

fn a_cut_upload_is_not_whole(pair: &Pair) {
    let mut client = pair.connect();
    let (upload, call) = client.begin_post(&pair.target("echo"), &[]);
    upload.send("half").unwrap();
    let mut echo = call.head().unwrap();
    assert_eq!(read_at_least(&mut echo, 4), b"half");
    drop(upload);
    // The origin would finish its echo if it took the upload for whole.
    assert!(echo.next_piece().is_err());
    eventually_eq(0, || pair.origin.running());
}

fn a_cut_download_is_not_whole(pair: &Pair) {
    let mut client = pair.connect();
    let (upload, call) = client.begin_post(&pair.target("broken"), &[]);
    let mut answer = call.head().unwrap();
    upload.send("go").unwrap();
    assert!(answer.next_piece().is_err());
}

fn leaving_ends_the_wait(pair: &Pair) {
    let mut client = pair.connect();
    let call = client.begin_get(&pair.target("file"), &[]);
    pair.await_metric("faults_active", 1);
    // On HTTP/2 this resets the stream, and the connection stays.
    drop(call);
    pair.await_metric("requests_total status=499", 1);
    pair.await_metric("faults_active", 0);
    assert_eq!(pair.forwarded().len(), 0);
}

#[track_caller]
fn assert_file_is_late(pair: &Pair, headers: &[&str]) {
    let mut client = pair.connect();
    let (answer, took) = timed(|| {
        client
            .begin_get(&pair.target("file"), headers)
            .response()
            .unwrap()
    });
    assert!(
        answer.status() == 200 && answer.body == noise(FILE_SIZE),
        "{answer:?}"
    );
    assert!(took >= LATE, "{took:?}");
}

fn is_late(pair: &Pair, fault: &str) {
    assert_file_is_late(pair, &[]);
    pair.assert_injected_once(fault);
}

fn is_aborted(pair: &Pair, forwarded: usize) {
    let protocol = if pair.front.is_http2() {
        "http2"
    } else {
        "http1"
    };
    let answer = pair.connect().get(&pair.target("file"));
    assert_eq!(
        answer.outcome(),
        (503, &*format!("{} {protocol}", scheme(pair)))
    );
    assert_eq!(pair.forwarded().len(), forwarded);
    pair.assert_injected_once("abort");
}

/// On HTTP/2 an interrupt strikes one stream alone.
#[track_caller]
fn assert_interrupted(pair: &Pair, client: &mut Client) {
    pair.assert_injected_once("interrupt");
    let next = client.begin_get("/unrouted", &[]).response();
    assert_eq!(next.is_ok(), pair.front.is_http2(), "{next:?}");
}

fn is_struck(pair: &Pair, symptoms: Symptoms, forwarded: usize) {
    let mut client = pair.connect();
    let error = client
        .begin_get(&pair.target("file"), &[])
        .response()
        .unwrap_err();
    // Under TLS a close may be abrupt too, and then it is rustls that says so.
    let is_abrupt = symptoms == CLOSE && error.to_string().contains("close_notify");
    assert!(
        is_abrupt
            || error
                .to_string()
                .contains(symptoms[usize::from(pair.front.is_http2())]),
        "{error}"
    );
    assert_eq!(pair.forwarded().len(), forwarded);
    assert_interrupted(pair, &mut client);
}

#[track_caller]
fn assert_cut_after(pair: &Pair, resource: &str, expected: &[u8]) {
    let mut client = pair.connect();
    let (received, end) = client
        .begin_get(&pair.target(resource), &[])
        .head()
        .unwrap()
        .read_rest();
    assert!(
        end.is_err() && received == expected,
        "{end:?} after {} bytes",
        received.len()
    );
    assert_interrupted(pair, &mut client);
    eventually_eq(0, || pair.origin.running());
}

fn is_cut_after_1000_bytes(pair: &Pair) {
    assert_cut_after(pair, "file", &noise(1000));
}

fn is_cut_after_two_events(pair: &Pair) {
    assert_cut_after(pair, "events", EVENTS[..3].concat().as_bytes());
}

fn stalls_after_two_events(pair: &Pair) {
    let (mut client, expected) = (pair.connect(), EVENTS[..3].concat());
    let mut events = client
        .begin_get(&pair.target("events"), &[])
        .head()
        .unwrap();
    pair.await_metric("faults_active", 1);
    assert_eq!(
        read_at_least(&mut events, expected.len()),
        expected.as_bytes()
    );
    drop(events);
    pair.await_metric("faults_active", 0);
    eventually_eq(0, || pair.origin.running());
}

fn read_at_least(body: &mut Incoming, length: usize) -> Vec<u8> {
    let mut received = Vec::new();
    while received.len() < length {
        received.extend(body.next_piece().unwrap().expect("the body has ended"));
    }
    received
}

fn obeys_fault_headers(pair: &Pair) {
    assert_file_is_late(pair, &["x-envoy-fault-delay-request: 100"]);
    assert_file_is_late(pair, &["x-envoy-fault-throughput-response: 120"]);
    let mut client = pair.connect();
    let aborted = client.begin_get(&pair.target("file"), &["x-envoy-fault-abort-request: 429"]);
    assert_eq!(aborted.response().unwrap().status(), 429);
    let forwarded = pair.forwarded();
    assert!(
        forwarded.len() == 2 && !format!("{forwarded:?}").contains("x-envoy"),
        "{forwarded:?}"
    );
}

fn loses_packets(pair: &Pair) {
    let dropped = || {
        pair.gateway
            .metric(&format!("packets_dropped_total route={}", pair.route))
    };
    let mut client = pair.connect();
    let mut fetch = |headers| {
        let answer = client
            .begin_get(&pair.target("file"), headers)
            .response()
            .unwrap();
        assert!(answer.body == noise(FILE_SIZE), "{answer:?}");
    };
    eventually("a packet is dropped", || {
        fetch(&["x-lossy: 1"]);
        dropped() > 0
    });
    // The filter is gone before the socket serves another request.
    fetch(&[]);
    let before = dropped();
    (0..20).for_each(|_| fetch(&[]));
    assert_eq!(dropped(), before);
}
