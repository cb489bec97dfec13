//! A warm HTTP/1.1 or TCP connection costs its worker no allocation.
//!
//! Each test runs this binary again, where it becomes the real program under a counting allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{env, process, thread};

use gateway_testkit::*;

const REQUESTS: usize = 10_000;
const WARM_UP: usize = 1_000;
/// Set in the process that is to be the gateway. It names the socket on which that tells its count.
const COUNT_SOCKET: &str = "GATEWAY_TEST_COUNT_SOCKET";

static ON_WORKERS: AtomicU64 = AtomicU64::new(0);
static BYTES_ON_WORKERS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator. The default `realloc` and
// `alloc_zeroed` go through `alloc`, so they are counted too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The kernel is asked, because `thread::current` may allocate.
        let mut name = [0_u8; 16];
        // SAFETY: PR_GET_NAME writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        if name.starts_with(b"worker-") {
            ON_WORKERS.fetch_add(1, SeqCst);
            BYTES_ON_WORKERS.fetch_add(layout.size() as u64, SeqCst);
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this pointer from the system's allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Starts a gateway, or in the process that is run again, is it.
fn start(setup: Setup, routes: impl std::fmt::Display) -> Gateway {
    if let Some(path) = env::var_os(COUNT_SOCKET) {
        let listener = UnixListener::bind(path).unwrap();
        thread::spawn(move || {
            for asker in listener.incoming() {
                let counts =
                    [&ON_WORKERS, &BYTES_ON_WORKERS].map(|count| count.load(SeqCst).to_le_bytes());
                asker.unwrap().write_all(counts.as_flattened()).unwrap();
            }
        });
        gateway::main(["gateway"]);
        process::exit(1);
    }
    setup
        .one_worker()
        .system("ebpf: {mode: auto}")
        .program(env::current_exe().unwrap())
        .arguments(&["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(COUNT_SOCKET, "count.sock")
        .start(routes)
}

fn allocations_during(gateway: &Gateway, work: impl FnOnce()) -> u64 {
    allocations_and_bytes_during(gateway, work).0
}

fn allocations_and_bytes_during(gateway: &Gateway, work: impl FnOnce()) -> (u64, u64) {
    let so_far = || {
        let mut counts = [[0; 8]; 2];
        let mut socket = UnixStream::connect(gateway.setup.path("count.sock")).unwrap();
        socket.read_exact(counts.as_flattened_mut()).unwrap();
        counts.map(u64::from_le_bytes)
    };
    let before = so_far();
    work();
    let after = so_far();
    (after[0] - before[0], after[1] - before[1])
}

/// Has a request in flight on every connection, again and again.
fn send(wires: &mut [Wire], requests: usize, target: &str, expected: (u16, &str)) {
    let request = request(
        &format!("GET {target}"),
        &[
            "x-tenant: acme-42",
            "x-secret: 1",
            "x-real-ip: 2001:db8:1111:2222:3333:4444:5555:6666",
        ],
        "",
    );
    for _ in 0..requests / wires.len() {
        for wire in wires.iter_mut() {
            wire.send(&request);
        }
        for wire in wires.iter_mut() {
            assert_eq!(wire.response().outcome(), expected);
        }
    }
}

fn assert_none_once_warm(
    gateway: &Gateway,
    wires: &mut [Wire],
    target: &str,
    expected: (u16, &str),
) {
    send(wires, WARM_UP, target, expected);
    assert_eq!(
        allocations_during(gateway, || send(wires, REQUESTS, target, expected)),
        0
    );
    assert_eq!(
        gateway.metric("requests_total route=main"),
        (WARM_UP + REQUESTS) as u64
    );
}

on_both_drivers!(
    a_templated_abort_behind_vars,
    a_delay,
    a_proxied_request_with_a_rewrite,
    a_proxied_request_with_every_feature_of_an_edge,
    proxied_requests_between_bursts,
    an_upload_that_is_kept_for_a_second_try,
    a_tcp_turn_past_an_unmatched_fault_and_a_delay,
    a_large_answer_behind_small_ones_is_left_in_the_kernel,
    the_count_sees_what_a_worker_does_allocate
);

fn a_templated_abort_behind_vars(setup: Setup) {
    let abort = fault(
        r#"abort: {
            http_status: 503, body: '{"error": "$uri for $http_x_tenant"}', headers: {x-debug: $arg_debug},
            vars: [[[arg_debug, '==', 'a b'], [http_x_tenant, '~~', '^acme-\d+$']]]
        }"#,
    );
    let gateway = start(setup, Routes::main([abort]));
    let expected = (503, r#"{"error": "/users for acme-42"}"#);
    assert_none_once_warm(
        &gateway,
        &mut [gateway.connect()],
        "/users?debug=a%20b",
        expected,
    );
    assert_eq!(
        gateway.metric("faults_injected_total fault=abort"),
        (WARM_UP + REQUESTS) as u64
    );
}

fn a_delay(setup: Setup) {
    let routes = Routes::default()
        .route("long", [fault("delay: {duration: 500ms}")])
        .matching("main", "", [fault("delay: {duration: 1ms}")]);
    let gateway = start(setup, routes);
    let mut wires: Vec<Wire> = (0..20).map(|_| gateway.connect()).collect();
    // The worker's pools grow to the most requests held at once, which short delays leave to chance.
    send(&mut wires, 20, "/long", (200, ""));
    assert_none_once_warm(&gateway, &mut wires, "/", (200, ""));
    assert_eq!(
        gateway.metric("faults_injected_total route=main fault=delay"),
        (WARM_UP + REQUESTS) as u64
    );
}

fn a_proxied_request_with_a_rewrite(setup: Setup) {
    let body = "x".repeat(1024);
    let origin = Origin::saying(&*body);
    let rewrite = node(
        "proxy-rewrite",
        "strip_path_prefix: /api, add_path_prefix: /v2, add_headers: {x-edge: one}, remove_headers: [x-secret]",
    );
    let unmatched = fault("abort: {http_status: 503, vars: [[arg_debug, '==', '1']]}");
    let gateway = start(setup, Routes::main([unmatched, rewrite, origin.node()]));
    assert_none_once_warm(
        &gateway,
        &mut [gateway.connect()],
        "/api/users?page=2",
        (200, &body),
    );
    assert_eq!(origin.last_request().target(), "/v2/users?page=2");
}

fn a_proxied_request_with_every_feature_of_an_edge(setup: Setup) {
    let origin = Origin::saying("ok");
    let setup = setup.system(
        "listener: {trusted_proxies: [127.0.0.1], real_ip_header: x-real-ip, request_id: true,
                    response_headers: {x-frame-options: DENY}}",
    );
    let local = fault("abort: {http_status: 503, vars: [[remote_addr, '==', 127.0.0.1]]}");
    let upstream = origin.node().with(
        "load_balancing: ip_hash, retry: {per_try_timeout: 30s}, eject: {}, max_body_bytes: 1MiB",
    );
    let gateway = start(setup, Routes::main([local, upstream]));
    assert_none_once_warm(&gateway, &mut [gateway.connect()], "/", (200, "ok"));
    assert!(origin.last_request().header("x-request-id").is_some());
}

/// A lone client soon brings a lull, in which sockets are read in another way. The bursts prevent it.
fn proxied_requests_between_bursts(setup: Setup) {
    let origin = Origin::saying("ok");
    let routes = Routes::default()
        .route("burst", [fault("abort: {http_status: 200}")])
        .matching("main", "", [origin.node()]);
    let gateway = start(setup, routes);
    let mut wires: Vec<Wire> = (0..9).map(|_| gateway.connect()).collect();
    let (lone, crowd) = wires.split_at_mut(1);
    let mut work = || {
        for _ in 0..100 {
            gateway.burst(crowd, "/burst");
            send(lone, 10, "/", (200, "ok"));
        }
    };
    work();
    assert_eq!(allocations_during(&gateway, work), 0);
}

fn an_upload_that_is_kept_for_a_second_try(setup: Setup) {
    let origin = Origin::echo();
    let gateway = start(setup, Routes::main([origin.node()]));
    let body = "x".repeat(3000);
    let (upload, mut wire) = (request("PUT /", &[], &body), gateway.connect());
    let mut upload_often = |count| {
        for _ in 0..count {
            wire.send(&upload);
            assert_eq!(wire.response().outcome(), (200, &*body));
        }
    };
    upload_often(WARM_UP);
    assert_eq!(allocations_during(&gateway, || upload_often(REQUESTS)), 0);
}

fn a_tcp_turn_past_an_unmatched_fault_and_a_delay(setup: Setup) {
    let server = TcpServer::lines();
    let fault = "fault: {interrupt: {mode: reset, vars: [[payload, '~*', commit]]}, delay: {duration: 1ms, every: 100}}";
    let gateway = start(setup, server.behind(fault));
    let mut client = gateway.connect_tcp("db");
    let mut take_turns = |count| (0..count).for_each(|_| assert_eq!(client.say("ping"), "PING"));
    take_turns(WARM_UP);
    assert_eq!(allocations_during(&gateway, || take_turns(REQUESTS)), 0);
    assert_eq!(
        gateway.metric("requests_total route=db"),
        (WARM_UP + REQUESTS) as u64
    );
}

fn a_large_answer_behind_small_ones_is_left_in_the_kernel(setup: Setup) {
    let large = noise(8 << 20);
    let origin = Origin::scripted({
        let large = large.clone();
        move |head, wire| match head.target() {
            "/large" => wire.reply(200, &[], &large),
            _ => wire.reply(200, &[], "ok"),
        }
    });
    let gateway = start(setup, Routes::main([origin.node()]));
    let mut wires = [gateway.connect()];
    send(&mut wires, 20, "/", (200, "ok"));
    let download = || assert!(wires[0].get("/large").body == large);
    let (_, bytes) = allocations_and_bytes_during(&gateway, download);
    assert!(bytes < 512 * 1024, "{bytes}");
}

fn the_count_sees_what_a_worker_does_allocate(setup: Setup) {
    let gateway = start(setup, Routes::main([]));
    // Each new connection gets a task.
    let connect_often = || (0..100).for_each(|_| assert_eq!(gateway.get("/").status(), 200));
    assert!(allocations_during(&gateway, connect_often) >= 100);
}
