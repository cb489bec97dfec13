//! A running gateway.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::environment::process_status;
use crate::wait::poll;
use crate::{Log, Message, Process, Setup, Wire, eventually, ms, request};

const SERVING: &str = r#""message":"serving""#;
const PANIC: &str = "a bug ended one task";

impl Setup {
    /// Writes both files, and returns once the gateway serves.
    pub fn start(&self, routes: impl Display) -> Gateway {
        self.write_config(routes).launch()
    }

    /// Like `start`, on the files that are already there.
    pub fn launch(&self) -> Gateway {
        let (process, log) = self.spawn(&[]);
        Gateway::adopt(self.clone(), process, log)
    }
}

/// Dropping it kills it and its successors. It fails the test if it logged a panic, and shows the
/// end of its log if the test failed.
pub struct Gateway {
    process: Process,
    pub address: SocketAddr,
    pub admin_address: Option<SocketAddr>,
    pub log: Log,
    pub setup: Setup,
}

impl Gateway {
    pub(crate) fn adopt(setup: Setup, process: Process, log: Log) -> Self {
        poll(|| {
            (!log.lines_with(SERVING).is_empty() || process.exit_code().is_some()).then_some(())
        });
        let Some(serving) = log.events_with(SERVING).pop() else {
            thread::sleep(ms(100));
            panic!(
                "the gateway did not start:\n{}",
                log.lines_with("").join("\n")
            );
        };
        if let Some(driver @ ("io_uring" | "epoll")) = setup.system["runtime"]["driver"].as_str() {
            assert_eq!(serving["driver"], driver);
        }
        let address = |key: &str| serving[key].as_str().map(|text| text.parse().unwrap());
        Self {
            process,
            address: address("address").unwrap(),
            admin_address: address("admin"),
            log,
            setup,
        }
    }

    /// Where the newest process that has this one of `listeners` has it.
    pub fn listener(&self, name: &str) -> SocketAddr {
        let announced = self.log.events_with(&format!(r#""listener":"{name}""#));
        let address = announced.last().expect(name)["address"].as_str();
        address.unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> Wire {
        Wire::connect(self.address)
    }

    /// On a connection of its own.
    #[track_caller]
    pub fn get(&self, target: &str) -> Message {
        self.connect().get(target)
    }

    /// On a connection of its own.
    #[track_caller]
    pub fn ask(&self, request: impl AsRef<[u8]>) -> Message {
        self.connect().ask(request)
    }

    /// Replaces `gateway.yaml`, and returns once every worker has it.
    #[track_caller]
    pub fn reload(&self, routes: impl Display) {
        self.setup.write("config/gateway.yaml", routes);
        let answer = self.admin("POST /api/config/reload");
        assert_eq!(answer.status(), 200, "{answer:?}");
    }

    fn generations(&self) -> Vec<Value> {
        self.log.events_with(SERVING)
    }

    /// Of the newest process.
    pub fn pid(&self) -> i32 {
        serde_json::from_value(self.generations().pop().unwrap()["pid"].take()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }

    /// Has the worker find a request from each client at once, which ends a lull.
    #[track_caller]
    pub fn burst(&self, clients: &mut [Wire], target: &str) {
        self.signal(Signal::STOP);
        for client in clients.iter_mut() {
            client.send(request(&format!("GET {target}"), &[], ""));
        }
        self.signal(Signal::CONT);
        for client in clients {
            assert_eq!(client.response().status(), 200);
        }
    }

    /// Sends SIGUSR2, and returns once the successor serves.
    #[track_caller]
    pub fn upgrade(&self) {
        let before = self.generations().len();
        self.signal(Signal::USR2);
        eventually("a successor serves", || self.generations().len() > before);
    }

    /// Waits for the first process to exit, and returns its status.
    pub fn exit_code(&self) -> i32 {
        self.process.wait()
    }

    pub fn has_exited(&self) -> bool {
        self.process.exit_code().is_some()
    }

    /// The most memory that it has had resident, in KiB.
    pub fn peak_memory(&self) -> u64 {
        process_status(self.pid(), "VmHWM:").parse().unwrap()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid()))
            .unwrap()
            .count()
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
        // User and system time, in hundredths of a second.
        ms(10
            * after_name
                .skip(11)
                .take(2)
                .map(|ticks| ticks.parse::<u64>().unwrap())
                .sum::<u64>())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if thread::panicking() {
            let lines = self.log.lines_with("");
            let last = &lines[lines.len().saturating_sub(12)..];
            eprintln!("the gateway's log ends:\n{}", last.join("\n"));
        } else {
            assert_eq!(self.log.lines_with(PANIC), [""; 0]);
        }
    }
}
