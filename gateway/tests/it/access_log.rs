//! A log line for each request.

use gateway_testkit::*;

use crate::abort;

const ACCESS_LINE: &str = r#""message":"request""#;

on_both_drivers!(
    a_line_says_what_became_of_the_request,
    faults_logs_only_faulted_requests_and_off_none,
    a_reader_that_stalls_costs_lines_and_no_request,
);

fn a_line_says_what_became_of_the_request(setup: Setup) {
    let origin = Origin::saying("real");
    let setup = setup.system("logging: {access: all}");
    let gateway = setup.start(Routes::main([
        fault("delay: {duration: 30ms}"),
        origin.node(),
        abort(503),
    ]));
    gateway.get(r#"/a","status":200\?token=hunter2"#);
    let text = gateway.log.wait_for(ACCESS_LINE);
    let line: Value = text.parse().unwrap();
    assert_eq!(
        (&line["route"], &line["status"]),
        (&json!("main"), &json!(503))
    );
    assert_eq!(line["path"], r#"/a","status":200\"#);
    assert_eq!(line["upstream"], format!("127.0.0.1:{}", origin.port));
    assert_eq!(line["faults"], "delay,abort");
    assert!(
        line["duration_ms"].as_f64().unwrap() >= 30.0 && !text.contains("hunter2"),
        "{text}"
    );
}

fn faults_logs_only_faulted_requests_and_off_none(setup: Setup) {
    for (mode, lines) in [("all", 30), ("faults", 10), ("off", 0)] {
        let setup = setup
            .clone()
            .system(&format!("logging: {{access: {mode}}}"));
        let gateway = setup
            .one_worker()
            .start(Routes::main([abort(503).with("abort: {every: 3}")]));
        gateway.statuses("/", 30);
        gateway.await_metric("connections_active", 0);
        // Lines are written in order, so this one follows the last request's.
        gateway.signal(Signal::TERM);
        gateway.log.wait_for("draining");
        assert_eq!(gateway.log.events_with(ACCESS_LINE).len(), lines, "{mode}");
    }
}

fn a_reader_that_stalls_costs_lines_and_no_request(setup: Setup) {
    const REQUESTS: u64 = 10_000;
    let gateway = setup
        .system("logging: {access: all}")
        .start(Routes::main([]));
    let dropped = gateway.log.stalled(|| {
        assert_eq!(gateway.statuses("/", REQUESTS), [(200, REQUESTS)].into());
        gateway.await_metric("connections_active", 0);
        gateway.metric("log_lines_dropped_total")
    });
    assert!(dropped > 0);
    eventually_eq(REQUESTS - dropped, || {
        gateway.log.lines_with(ACCESS_LINE).len() as u64
    });
}
