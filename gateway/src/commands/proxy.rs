//! `gateway proxy`: faults in front of one URL, for as long as one command runs.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use gateway_policy::system::{EbpfMode, LogFormat, System};
use gateway_policy::{Document, parse_duration};
use rustix::process::{Resource, getrlimit};
use serde_json::json;

use super::child::run_command;
use super::fault_flags::FaultFlags;
use super::proxy_config::{Destination, document, tcp_document};
use super::proxy_summary::{Asked, check_injected, check_written, summarise};
use super::serve::StopSignals;
use super::{Outcome, print};
use crate::files::Rejection;
use crate::logging;
use crate::records::{Outlets, RecordFile, Records, random_salt};
use crate::server::{self, Listen, Routes, Server, Taps};

const DEFAULT_PORT: u16 = 8080;
/// Whoever sent the requests that are still in flight has ended, or is tired of waiting.
const SHUTDOWN: Duration = Duration::from_secs(2);
/// A test suite needs no more, and a large machine would start dozens.
const MAX_WORKERS: usize = 4;
/// The longest timeout that a configuration can have. It stands for none, since a timeout of the
/// proxy's own would hide that the client has none.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

#[derive(clap::Args)]
#[command(mut_group("fault", |faults| faults.required(false)))]
pub struct Arguments {
    /// The origin: http://, https:// or h2c://; or tcp://HOST:PORT, for any other protocol
    #[arg(value_parser = Destination::parse)]
    url: Destination,
    /// Where to listen [default: 127.0.0.1:8080, or a free port with a command]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<SocketAddr>,
    /// Exit with 1 unless exactly N faults were injected
    #[arg(long, value_name = "N")]
    expect_injected: Option<u64>,
    /// Write a line of JSON for each request or turn
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Print the equivalent gateway.yaml, and exit
    #[arg(long)]
    print_config: bool,
    /// Verify an https:// origin against these authorities, instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Do not verify an https:// origin
    #[arg(long, conflicts_with = "cacert")]
    insecure: bool,
    /// Send the client's Host to the origin, which a signed request needs
    #[arg(long)]
    pass_host: bool,
    /// Answer 504 if the origin is silent for this long, as in 30s [default: none]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// A command to run, with the proxy's address in GATEWAY_URL, and for TCP in GATEWAY_HOST and GATEWAY_PORT
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    faults: FaultFlags,
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text
        .trim_start_matches(':')
        .parse()
        .ok()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| "this is not an address; write it as in --listen 127.0.0.1:8080".to_owned())
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .filter(|time| (Duration::from_millis(1)..=NO_TIMEOUT).contains(time))
        .ok_or("this is not a duration from 1ms to 365 days; write it as in --timeout 30s")
}

pub fn run(arguments: Arguments) -> Outcome {
    let (document, is_tcp) = (
        arguments.document()?,
        matches!(arguments.url, Destination::Tcp(_)),
    );
    if arguments.print_config {
        let (yaml, mut rejection) = (serde_yaml::to_string(&document)?, Rejection::default());
        return match Routes::Given(document).load(true, &mut rejection) {
            Some(_) => print(yaml),
            None => Err(rejection.into()),
        };
    }
    let (system, records) = (arguments.system(), arguments.records()?);
    let open_files = getrlimit(Resource::Nofile);
    let log = logging::start(&system.logging)?;
    let (status, counts) = server::block_on(async {
        let mut stop = StopSignals::new()?;
        let address = SocketAddr::new(system.listener.bind, system.listener.port);
        let (listen, scheme) = if is_tcp {
            (Listen::OnlyTcp, "tcp")
        } else {
            (Listen::All, "http")
        };
        let server = Server::start_listening(
            system,
            Routes::Given(document),
            Rejection::default(),
            listen,
            Taps {
                records: records.clone(),
                capture: None,
            },
        )
        .await
        .map_err(|error| blame_listen_flag(error, address))?;
        let address = reachable(server.address);
        let url = format!("{scheme}://{address}");
        let status = match arguments.command.split_first() {
            Some((program, rest)) => {
                let mut environment = vec![("GATEWAY_URL", url)];
                if is_tcp {
                    environment.push(("GATEWAY_HOST", address.ip().to_string()));
                    environment.push(("GATEWAY_PORT", address.port().to_string()));
                }
                run_command(program, rest, &environment, open_files, &mut stop).await
            }
            None => {
                eprintln!("gateway: listening on {url}; Ctrl-C ends it");
                stop.next().await;
                0
            }
        };
        let control = server.control.clone();
        server.drain(None).await;
        Ok((status, control.counts().await?))
    })?;
    drop(log);
    let asked = Asked {
        is_tcp,
        faults: !arguments.faults.is_empty(),
        rules: arguments.faults.has_rules(),
        command: !arguments.command.is_empty(),
    };
    let injected = summarise(&counts, &asked);
    let has_passed = check_injected(arguments.expect_injected, injected)
        & records.is_none_or(|records| check_written(&records));
    Ok(ExitCode::from(status.max((!has_passed).into())))
}

impl Arguments {
    fn document(&self) -> anyhow::Result<Document> {
        let mut origin = match &self.url {
            Destination::Http(origin) => origin.clone(),
            Destination::Tcp(server) => {
                ensure!(
                    self.cacert.is_none()
                        && !self.insecure
                        && !self.pass_host
                        && self.timeout.is_none(),
                    "--cacert, --insecure, --pass-host and --timeout are for HTTP; tcp:// passes the bytes on as they are"
                );
                return Ok(tcp_document(server, self.address(), &self.faults));
            }
        };
        if let Some(file) = &self.cacert {
            origin.set("ca_cert_path", json!(file.to_string_lossy()));
        }
        if self.insecure {
            origin.set("ssl_verify", json!(false));
        }
        if self.pass_host {
            origin.set("pass_host", json!(true));
        }
        origin.set(
            "timeout_ms",
            json!(self.timeout.unwrap_or(NO_TIMEOUT).as_millis()),
        );
        Ok(document(&origin, &self.faults))
    }

    fn records(&self) -> anyhow::Result<Option<Arc<Records>>> {
        let Some(path) = &self.record else {
            return Ok(None);
        };
        let outlets = Outlets {
            file: Some(RecordFile::create(path)?),
            ..Outlets::default()
        };
        let origin = Some(self.url.name());
        Ok(Some(Arc::new(Records::new(
            random_salt(),
            &[],
            origin,
            outlets,
        ))))
    }

    fn address(&self) -> SocketAddr {
        let port = if self.command.is_empty() {
            DEFAULT_PORT
        } else {
            0
        };
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into())
    }

    fn system(&self) -> System {
        let address = self.address();
        let mut system = System::default();
        (system.listener.bind, system.listener.port) = (address.ip(), address.port());
        (system.logging.level, system.logging.format) = ("warn".to_owned(), LogFormat::Text);
        system.runtime.workers = match self.record {
            // A second worker could record a retry before the first has recorded the failure.
            Some(_) => Some(1),
            None => {
                (std::thread::available_parallelism().ok()).map(|cpus| cpus.get().min(MAX_WORKERS))
            }
        };
        system.ebpf.mode = if self.faults.needs_ebpf() {
            EbpfMode::Required
        } else {
            EbpfMode::Off
        };
        // A client may be stopped in a debugger, and a WebSocket quiet, for any time.
        let timeouts = &mut system.timeouts;
        (timeouts.read, timeouts.write, timeouts.idle) = (NO_TIMEOUT, NO_TIMEOUT, NO_TIMEOUT);
        timeouts.shutdown = SHUTDOWN;
        system
    }
}

/// The server names keys of `system.yaml`, and here there is no such file.
fn blame_listen_flag(error: anyhow::Error, address: SocketAddr) -> anyhow::Error {
    if let Some(Rejection(diagnostics)) = error.downcast_ref()
        && let Some(refusal) = diagnostics
            .iter()
            .find(|refusal| refusal.path.ends_with(".listen"))
    {
        return anyhow::anyhow!("{}; choose another with --listen", refusal.message);
    }
    match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
            anyhow::anyhow!("cannot listen on {address}: {cause}; choose another with --listen")
        }
        _ => error,
    }
}

fn reachable(listening: SocketAddr) -> SocketAddr {
    if listening.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, listening.port()).into()
    } else {
        listening
    }
}
