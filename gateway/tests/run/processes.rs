//! Programs that are missing, crash, leave a daemon, or outlive the gateway.

use std::fs;

use gateway_testkit::{Origin, Signal, eventually, eventually_eq};

use crate::{FETCH, python, recorded, run, setup};

/// Waits for the file `go`, fetches the URL, and writes the status and whether its roots are there.
const LATER: &str = "
open('ready', 'w').close()
deadline = time.time() + 30
while not os.path.exists('go') and time.time() < deadline: time.sleep(0.01)
open('got', 'w').write(f\"{fetch(sys.argv[1])} {os.path.exists(os.environ['SSL_CERT_FILE'])}\")";

#[test]
fn a_command_that_is_missing_or_crashes_or_makes_no_call_is_named() {
    let Some(setup) = setup() else { return };
    run(&setup, "", &["no-such-program"]).expect(127, &["cannot run no-such-program"]);
    run(&setup, "", &["./tmp"]).expect(126, &["cannot run ./tmp"]);
    run(&setup, "", &["sh", "-c", "kill -KILL $$"]).expect(137, &["ended by signal 9"]);
    run(&setup, "", &["true"]).expect(0, &["made no call"]);
    assert_eq!(setup.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn the_program_inherits_what_the_gateway_did() {
    let Some(setup) = setup() else { return };
    // The signals from 32 on are the C library's own.
    let look = "grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c18-; ulimit -n; ls /proc/self/fd";
    let setup = setup.wrapped_in(&["nohup", "prlimit", "--nofile=500:"]);
    let direct = setup.clone().program("sh").run(&["-c", look]);
    assert_eq!(run(&setup, "", &["sh", "-c", look]).stdout, direct.stdout);
}

#[test]
fn a_daemon_can_still_connect_and_then_nothing_is_left() {
    let Some(setup) = setup() else { return };
    let origin = Origin::saying("ok");
    let (program, url) = (
        format!("{FETCH}{LATER}"),
        format!("http://127.0.0.1:{}", origin.port),
    );
    let daemon = ["setsid", "--fork", "python3", "-c", &program, &url];
    run(&setup, "--abort 503", &daemon).expect(0, &["has left processes running (1)"]);
    setup.write("go", "");
    eventually_eq("200 True".to_owned(), || {
        fs::read_to_string(setup.path("got")).unwrap_or_default()
    });
    eventually_eq(0, || setup.path("tmp").read_dir().unwrap().count());
}

#[test]
fn a_program_whose_gateway_is_killed_goes_on() {
    let Some(setup) = setup() else { return };
    let origin = Origin::saying("ok");
    // The gateway dies while it holds a connect, to a listener whose queue is full.
    let held = "
import threading
full = socket.create_server(('127.0.0.1', 0), backlog=0)
first = socket.create_connection(full.getsockname())
waiting = threading.Thread(target=socket.socket().connect_ex, args=[full.getsockname()])
waiting.start(), time.sleep(0.1)";
    let program = format!("{FETCH}{held}{LATER}\nfull.close()");
    let url = format!("http://127.0.0.1:{}", origin.port);
    let (gateway, _log) = setup.spawn(&[
        "run", "--abort", "503", "--", "python3", "-c", &program, &url,
    ]);
    eventually("the program starts", || setup.path("ready").exists());
    gateway.signal(Signal::KILL);
    eventually("the gateway is dead", || gateway.was_killed());
    setup.write("go", "");
    eventually_eq("200 True".to_owned(), || {
        fs::read_to_string(setup.path("got")).unwrap_or_default()
    });
    eventually_eq(0, || setup.path("tmp").read_dir().unwrap().count());
}

#[test]
fn a_nested_run_uses_the_proxy_and_says_so() {
    let Some(setup) = setup() else { return };
    let origin = Origin::saying("ok");
    let program = format!(
        "{FETCH}print(*(fetch('http://127.0.0.1:{}') for _ in range(3)))",
        origin.port
    );
    let inner = [
        env!("CARGO_BIN_EXE_gateway"),
        "run",
        "--abort",
        "429",
        "--first",
        "1",
    ];
    let nested = run(
        &setup,
        "",
        &[&inner[..], &["--", "python3", "-c", &program]].concat(),
    );
    nested.expect(0, &["429 200 200", "used --capture proxy"]);
    let insisting = [&inner[..], &["--capture", "connect", "--", "true"]].concat();
    run(&setup, "", &insisting).expect(1, &["--capture connect does not work here"]);
}

#[test]
fn a_test_reads_the_requests_of_its_own_experiment() {
    let Some(setup) = setup() else { return };
    let origin = Origin::saying("ok");
    let program = format!(
        "
import base64, json
login, root = os.environ['GATEWAY_ADMIN_URL'][7:].split('@')
headers = {{'Authorization': 'Basic ' + base64.b64encode(login.encode()).decode()}}
fault = {{'abort': {{'http_status': 503, 'first': 1, 'vars': [['uri', '==', '/mine']]}}}}
fetch(f'http://{{root}}/api/experiments', json.dumps(dict(name='a', route='all', ttl=60, fault=fault)).encode(), headers)
for path in ('mine', 'other', 'mine'): fetch('http://127.0.0.1:{}/' + path)
mine = json.load(urllib.request.urlopen(urllib.request.Request(f'http://{{root}}/api/requests?experiment=a', None, headers)))
print([(each['try'], each['status']) for each in mine])",
        origin.port
    );
    for mode in ["connect", "proxy"] {
        let finished = python(&setup, &format!("--capture {mode}"), &program);
        assert_eq!(finished.stdout, "[(1, 503), (2, 200)]\n");
        assert_eq!(recorded(&setup, &["status"]), ["503", "200", "200"]);
    }
}

#[test]
fn a_run_that_is_refused_leaves_no_process() {
    // It adopts whatever the gateway did not wait for.
    let adopter = "
import ctypes, os, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
status = subprocess.call(sys.argv[1:])
try: print(os.wait())
except ChildProcessError: print('none')
sys.exit(status)";
    let Some(setup) = setup() else { return };
    let setup = setup.wrapped_in(&["python3", "-c", adopter]);
    for mode in ["connect", "proxy"] {
        let flags = format!("--capture {mode} --tcp :5432 --abort 503");
        let finished = run(&setup, &flags, &["true"]);
        finished.expect(1, &["no meaning for TCP"]);
        assert_eq!(finished.stdout, "none\n");
    }
}
