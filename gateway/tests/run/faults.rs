//! Faults on captured calls, and what is recorded of them.

use gateway_testkit::{Origin, Redis, has_program};

use crate::{on_each_driver, python, recorded, run, setup};

#[test]
fn a_connection_outlasts_an_abort_but_not_an_answer_that_was_replaced() {
    on_each_driver(|setup| {
        for (flags, connections) in [("", 1), ("--after-upstream", 2)] {
            let origin = Origin::saying(vec![b'x'; 300_000]);
            let program = format!(
                "
import http.client
client = http.client.HTTPConnection('127.0.0.1', {})
for _ in range(3):
    client.request('POST', '/pay', iter([b'a', b'b']))
    answer = client.getresponse()
    print(answer.status, len(answer.read()) == 300000)",
                origin.port
            );
            let finished = python(&setup, &format!("--abort 503 --first 1 {flags}"), &program);
            assert_eq!(finished.stdout, "503 False\n200 True\n200 True\n");
            assert_eq!(origin.connections(), connections);
            let first = format!("1 {}", connections == 2);
            assert_eq!(
                recorded(&setup, &["try", "reached_origin"]),
                [&first, "2 true", "1 true"]
            );
        }
    });
}

/// Sends each path twice, on one CPU with the gateway. The worker with this name, if there is one,
/// loses that CPU to whoever it wakes.
const OUTRUN: &str = "
import http.client, os
def outrun(worker, authority, paths):
    cpu, threads = {min(os.sched_getaffinity(0))}, f'/proc/{os.getppid()}/task'
    os.sched_setaffinity(0, cpu)
    for thread in os.listdir(threads):
        os.sched_setaffinity(int(thread), cpu)
        if open(f'{threads}/{thread}/comm').read().strip() == worker:
            os.sched_setscheduler(int(thread), os.SCHED_IDLE, os.sched_param(0))
    for path in range(paths):
        for _ in range(2):
            client = http.client.HTTPConnection(authority)
            client.request('GET', f'/{path}')
            client.getresponse().read()
            client.close()
";

#[test]
fn a_retry_is_known_though_it_begins_before_the_worker_runs_again() {
    on_each_driver(|setup| {
        let origin = Origin::saying("ok");
        let program = format!("{OUTRUN}outrun('worker-0', '127.0.0.1:{}', 2)", origin.port);
        python(&setup, "--abort 503", &program);
        assert_eq!(recorded(&setup, &["try"]), ["1", "2"].repeat(2));
    });
}

#[test]
fn the_proxy_command_records_a_failure_before_its_retry() {
    let Some(setup) = setup() else { return };
    let origin = Origin::saying("ok");
    let flags = format!(
        "proxy http://127.0.0.1:{} --abort 503 --record record.jsonl -- python3 -c",
        origin.port
    );
    let program = format!("{OUTRUN}outrun('worker-1', os.environ['GATEWAY_URL'][7:], 20)");
    let arguments: Vec<&str> = flags.split(' ').chain([&*program]).collect();
    setup.run(&arguments).expect(0, &[]);
    assert_eq!(recorded(&setup, &["try"]), ["1", "2"].repeat(20));
}

#[test]
fn a_retry_is_told_by_the_whole_of_a_long_body() {
    let Some(setup) = setup() else { return };
    let origin = Origin::saying("ok");
    let program = format!(
        "for last in b'aba': fetch('http://127.0.0.1:{}/', bytes(1 << 20) + bytes([last]))",
        origin.port
    );
    python(&setup, "--abort 503 --first 1", &program);
    assert_eq!(
        recorded(&setup, &["try", "status"]),
        ["1 503", "1 200", "2 200"]
    );
}

#[test]
fn a_fault_can_be_aimed_at_a_call_that_its_body_names() {
    let Some(setup) = setup() else { return };
    let origin = Origin::echo();
    let call = "POST 127.0.0.1:*/graphql Pay";
    setup.write("faults.yaml", format!("- phase: response\n  fault: {{abort: {{http_status: 502, vars: [[call, ==, '{call}']]}}}}"));
    let program = format!(
        r#"for name in (b'List', b'Pay'): fetch('http://127.0.0.1:{}/graphql', b'{{"query": "mutation", "operationName": "%s"}}' % name)"#,
        origin.port
    );
    python(&setup, "--faults faults.yaml --expect-injected 1", &program);
    let wanted = [
        "POST 127.0.0.1:*/graphql List 200 true".to_owned(),
        format!("{call} 502 true"),
    ];
    assert_eq!(
        recorded(&setup, &["call", "status", "reached_origin"]),
        wanted
    );
}

#[test]
fn a_request_that_the_program_leaves_behind_is_recorded() {
    let Some(setup) = setup() else { return };
    let origin = Origin::scripted(|_, wire| wire.read_head().map(drop));
    let program = format!(
        r"socket.create_connection(('127.0.0.1', {})).sendall(b'GET /last HTTP/1.1\r\nHost: a\r\n\r\n')",
        origin.port
    );
    python(&setup, "", &program);
    assert_eq!(recorded(&setup, &["call", "status"]), ["GET a/last null"]);
    assert_eq!(origin.last_request().target(), "/last");
}

#[test]
fn a_database_loses_one_reply() {
    let (Some(setup), true) = (setup(), has_program("redis-cli")) else {
        return;
    };
    let Some(redis) = Redis::start() else { return };
    let port = redis.port;
    let flags = format!("--tcp localhost:{port} --interrupt reset --after-upstream --first 1");
    let script = format!("redis-cli -p {port} incr n; redis-cli -p {port} incr n");
    assert_eq!(run(&setup, &flags, &["sh", "-c", &script]).stdout, "2\n");
    let wanted = ["1 interrupted true", "2 answered true"];
    assert_eq!(
        recorded(&setup, &["try", "outcome", "reached_origin"]),
        wanted
    );
}

#[test]
fn bad_flags_and_files_are_refused_before_the_program_starts() {
    let Some(setup) = setup() else { return };
    setup.write(
        "faults.yaml",
        "- delay: {duration: 1}\n- abort: {http_staus: 503}\n",
    );
    for (flags, code, complaint) in [
        ("--faults faults.yaml", 1, "faults.yaml:2:"),
        ("--faults none.yaml", 1, "none.yaml"),
        ("--cacert faults.yaml", 1, "no BEGIN CERTIFICATE"),
        ("--tcp :5432 --abort 503", 1, "no meaning for TCP"),
        ("--only http://a", 2, "no scheme"),
        ("--first 1", 2, "--abort"),
    ] {
        run(&setup, flags, &["touch", "started"]).expect(code, &[complaint]);
        assert!(!setup.path("started").exists());
        assert_eq!(setup.path("tmp").read_dir().unwrap().count(), 0);
    }
}
