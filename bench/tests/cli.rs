//! Drives the real binary against scripted servers on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::Value;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// What a scripted server does with a request.
enum Then {
    Answer(String),
    AnswerAndClose(&'static str),
}

fn serve(script: impl Fn(String) -> Then + Send + Sync + 'static) -> SocketAddr {
    serve_over(|socket| socket, script)
}

fn serve_over<S: Read + Write + Send + 'static>(
    wrap: impl Fn(TcpStream) -> S + Send + 'static,
    script: impl Fn(String) -> Then + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let script = Arc::new(script);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).unwrap();
            let (stream, script) = (wrap(socket), script.clone());
            thread::spawn(move || converse(BufReader::new(stream), &*script));
        }
    });
    address
}

fn converse(
    mut stream: BufReader<impl Read + Write>,
    script: &dyn Fn(String) -> Then,
) -> Option<()> {
    loop {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            stream
                .read_line(&mut request)
                .ok()
                .filter(|&count| count > 0)?;
        }
        let length = request
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(0, |length| length.parse().unwrap());
        let read = stream.by_ref().take(length).read_to_string(&mut request);
        read.ok().filter(|&count| count as u64 == length)?;
        match script(request) {
            Then::Answer(text) => stream.get_mut().write_all(text.as_bytes()).ok()?,
            Then::AnswerAndClose(text) => return stream.get_mut().write_all(text.as_bytes()).ok(),
        }
        stream.get_mut().flush().ok()?;
    }
}

fn bench(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_bench"))
        .args(args)
        .output()
        .unwrap()
}

fn load(url: &str, flags: &[&str]) -> Value {
    let output = bench(&[&[url, "--json", "-c2", "-d0.7"], flags].concat());
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn count(report: &Value, path: &str) -> u64 {
    report.pointer(path).and_then(Value::as_u64).unwrap_or(0)
}

fn assert_clean(report: &Value, body_length: u64) {
    let requests = count(report, "/requests");
    assert!(requests > 2, "{report}");
    assert_eq!(
        count(report, "/body_bytes"),
        requests * body_length,
        "{report}"
    );
    let errors = report["errors"].as_object().unwrap();
    assert!(errors.values().all(|count| count == 0), "{report}");
}

#[test]
fn counts_by_status_match_what_the_server_sent() {
    let served = Arc::new(AtomicU64::new(0));
    let counter = served.clone();
    let address = serve(move |_| match counter.fetch_add(1, Relaxed) {
        ..3 => Then::Answer(OK.replace("200", "503")),
        _ => Then::Answer(OK.into()),
    });
    let report = load(&format!("http://{address}"), &[]);
    assert_clean(&report, 2);
    assert_eq!(count(&report, "/statuses/503"), 3);
    assert_eq!(count(&report, "/connections_opened"), 2);
    let in_flight = served.load(Relaxed) - 3 - count(&report, "/statuses/200");
    assert!(in_flight <= 2, "{report}");
}

#[test]
fn sends_the_method_headers_and_body() {
    let (seen, requests) = mpsc::channel();
    let address = serve(move |request| {
        let _ = seen.send(request);
        Then::Answer(OK.into())
    });
    let flags = [
        "-XPUT",
        "-H",
        "X-Tenant:  acme",
        "-H",
        "Host: shop",
        "--body=hello",
    ];
    load(&format!("http://{address}?a=1"), &flags);
    assert_eq!(
        requests.recv().unwrap(),
        "PUT /?a=1 HTTP/1.1\r\ncontent-length: 5\r\nx-tenant: acme\r\nhost: shop\r\n\r\nhello"
    );
}

#[test]
fn reads_every_framing() {
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n";
    let address = serve(move |request| match request.split(' ').nth(1) {
        Some("/chunked") => Then::Answer(chunked.into()),
        Some("/head") => Then::Answer(OK.replace("ok", "")),
        _ => Then::AnswerAndClose("HTTP/1.1 200 OK\r\n\r\nuntil close"),
    });
    assert_clean(&load(&format!("http://{address}/chunked"), &[]), 3);
    assert_clean(&load(&format!("http://{address}/head"), &["-XHEAD"]), 0);
    assert_clean(&load(&format!("http://{address}/close"), &["-R200"]), 11);
}

#[test]
fn moves_bodies_larger_than_the_socket_buffers_in_the_clear_and_under_tls() {
    const LENGTH: usize = 6 << 20;
    let echo = |request: String| {
        let (_, body) = request.split_once("\r\n\r\n").unwrap();
        Then::Answer(format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ))
    };
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = pair.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "any provider will do for a test server")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(
        config
            .with_single_cert(vec![pair.cert.der().clone()], key)
            .unwrap(),
    );
    let accept = move |socket| {
        rustls::StreamOwned::new(
            rustls::ServerConnection::new(config.clone()).unwrap(),
            socket,
        )
    };
    let body = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&body, "x".repeat(LENGTH)).unwrap();
    let flags = [
        "--body-file",
        body.path().to_str().unwrap(),
        "-c1",
        "-d2",
        "-R4",
    ];
    for url in [
        format!("http://{}", serve(echo)),
        format!("https://{}", serve_over(accept, echo)),
    ] {
        assert_clean(&load(&url, &flags), LENGTH as u64);
    }
}

#[test]
fn a_constant_rate_is_not_exceeded() {
    let report = load(
        &format!("http://{}", serve(|_| Then::Answer(OK.into()))),
        &["-R100"],
    );
    assert_clean(&report, 2);
    let due = report["seconds"].as_f64().unwrap() * 100.0;
    let accounted = (count(&report, "/requests") + count(&report, "/unsent")) as f64;
    assert!((due / 2.0..due * 1.5).contains(&accounted), "{report}");
}

#[test]
fn latency_at_a_constant_rate_includes_the_wait_for_a_connection() {
    let address = serve(|_| {
        thread::sleep(Duration::from_millis(20));
        Then::Answer(OK.into())
    });
    let report = load(&format!("http://{address}"), &["-c1", "-R1k"]);
    // The nth answer is due at n ms and comes after 20n ms at the soonest.
    assert!(
        count(&report, "/latency_us/p100") >= count(&report, "/requests") * 19_000,
        "{report}"
    );
    assert!(count(&report, "/unsent") > 500, "{report}");
}

#[test]
fn failures_are_counted_by_kind() {
    let address = serve(|request| match request.split(' ').nth(1) {
        Some("/cut") => Then::AnswerAndClose("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"),
        Some("/garbage") => Then::Answer("SSH-2.0\r\n".into()),
        _ => Then::Answer(String::new()),
    });
    for (path, kind) in [("cut", "read"), ("garbage", "read"), ("silent", "timeout")] {
        let report = load(
            &format!("http://{address}/{path}"),
            &["-R100", "--timeout=200ms"],
        );
        assert_eq!(count(&report, "/requests"), 0, "{report}");
        assert!(count(&report, &format!("/errors/{kind}")) > 0, "{report}");
    }
    let refusing = serve_over(|_| std::io::empty(), |_| unreachable!());
    assert!(
        count(
            &load(&format!("https://{refusing}"), &[]),
            "/errors/connect"
        ) > 0
    );
}

#[test]
fn the_text_report_reads_like_wrks() {
    let url = format!("http://{}/", serve(|_| Then::Answer(OK.into())));
    let output = bench(&["-t1", "-c4", "-d500ms", "--latency", &url]);
    let text = String::from_utf8(output.stdout).unwrap();
    for part in [
        "1 threads and 4 connections",
        "99.9%",
        "Status 200: ",
        "\nRequests/sec: ",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn bad_input_is_named() {
    // Bound but not listening: it refuses connections, and nothing else can take the port.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let url = format!(
        "http://{}",
        closed.local_addr().unwrap().as_socket().unwrap()
    );
    let url = url.as_str();
    for (args, complaint) in [
        (&[url][..], "cannot connect to 127.0.0.1 port"),
        (&[&url[7..]], "starts with http://"),
        (&[&format!("{url}000000")], "port"),
        (&[url, "-c0"], "--connections"),
        (&[url, "-c1000M"], "ulimit"),
        (&[url, "-c2", "-t3"], "--threads 3"),
        (&[url, "-dsoon"], "--duration"),
        (&[url, "-Hnocolon"], "Name: value"),
        (&[url, "-Ha: b\r\nc: d"], "header value"),
        (
            &[url, "--body-file=/nonexistent"],
            "cannot read /nonexistent",
        ),
        (&["compare", "--only=abrot"], "abort"),
        (
            &["compare", "--json=/nonexistent/out.json"],
            "does not exist",
        ),
        (&["soak", "--gateway=/nonexistent"], "no such file"),
    ] {
        let output = bench(args);
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && text.contains(complaint),
            "{args:?}: {text}"
        );
    }
}

/// Runs `bench compare`, unless this machine lacks what it needs.
fn compare(test: &str, flags: &[&str]) -> Option<Output> {
    let output = bench(&[&["compare", "--rounds=1", "--seconds=0.2"], flags].concat());
    let complaint = String::from_utf8_lossy(&output.stderr);
    if complaint.contains("two cores are needed") || complaint.contains("nothing could be measured")
    {
        assert!(std::env::var_os("CI").is_none(), "{output:?}");
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {}", complaint.trim());
        return None;
    }
    Some(output)
}

#[test]
fn compare_writes_its_samples_and_chart() {
    let directory = tempfile::tempdir().unwrap();
    let [json, svg] = ["out.json", "out.svg"].map(|name| directory.path().join(name));
    let flags = [
        "--only=abort,proxy-1k",
        "--json",
        json.to_str().unwrap(),
        "--chart",
        svg.to_str().unwrap(),
    ];
    let Some(output) = compare("compare_writes_its_samples_and_chart", &flags) else {
        return;
    };
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("gateway is skipped"));
    let results: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    assert_eq!(results[1]["scenario"], "proxy-1k");
    assert!(
        results[1]["rows"][0]["median"]["cpu_us_per_request"]
            .as_f64()
            .unwrap()
            > 0.0
    );
    assert!(
        std::fs::read_to_string(svg)
            .unwrap()
            .contains("proxy-1k: CPU")
    );
}

#[test]
fn compare_fails_with_the_output_of_a_gateway_that_does_not_start() {
    let flags = ["--only=routes", "--gateway", env!("CARGO_BIN_EXE_bench")];
    let test = "compare_fails_with_the_output_of_a_gateway_that_does_not_start";
    let Some(output) = compare(test, &flags) else {
        return;
    };
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(!output.status.success());
    assert!(
        text.contains("FAILED gateway") && text.contains("'--system-config'"),
        "{text}"
    );
}
