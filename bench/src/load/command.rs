//! `bench URL`.

use std::io::Write;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::{HeaderName, HeaderValue, Method, Uri};
use indicatif::{ProgressBar, ProgressStyle};

use super::report::Report;
use super::{Plan, Request, Running};
use crate::http::tls;
use crate::{interrupt, process, units};

#[derive(clap::Args)]
pub struct Options {
    /// An http:// or https:// URL. Certificates are not verified
    #[arg(value_parser = url)]
    url: Uri,
    /// Connections to keep open, over all threads
    #[arg(short, long, value_name = "N", default_value = "10", value_parser = units::count)]
    connections: u32,
    /// Threads to use [default: 2, or 1 for a single connection]
    #[arg(short, long, value_name = "N", value_parser = units::count)]
    threads: Option<u32>,
    /// How long to run, such as 30, 500ms or 2m
    #[arg(short, long, value_name = "TIME", default_value = "10s", value_parser = units::duration)]
    duration: Duration,
    /// Send N requests a second in all, and time each from when it was due
    #[arg(short = 'R', long, value_name = "N", value_parser = units::count)]
    rate: Option<u32>,
    /// A header to add, as 'Name: value'; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The request method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    method: Option<Method>,
    /// The request body
    #[arg(short, long, value_name = "TEXT")]
    body: Option<String>,
    /// A file that holds the request body
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    body_file: Option<PathBuf>,
    /// Give up on a connection attempt or a request after this long
    #[arg(short = 'T', long, value_name = "TIME", default_value = "2s", value_parser = units::duration)]
    timeout: Duration,
    /// Print the latency distribution
    #[arg(short = 'L', long)]
    latency: bool,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

fn url(text: &str) -> Result<Uri> {
    ensure!(
        ["http", "https"].contains(&&*text.split_once("://").unwrap_or_default().0.to_lowercase()),
        "expected a URL that starts with http:// or https://, or a command (compare, soak)"
    );
    let url: Uri = text.parse()?;
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host = url.host().filter(|host| !host.is_empty());
    let host = host.context("the URL has no host")?;
    ensure!(
        !authority.contains('@'),
        "give credentials with -H 'Authorization: ...'"
    );
    ensure!(
        authority == host || url.port().is_some(),
        "the port must be a number up to 65535"
    );
    Ok(url)
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected 'Name: value'")?;
    Ok((name.parse()?, value.trim_matches([' ', '\t']).parse()?))
}

pub fn run(options: &Options) -> Result<()> {
    let plan = options.plan()?;
    let (threads, connections) = (plan.threads, plan.connections);
    let mut out = std::io::stdout();
    if !options.json {
        let time = humantime::format_duration(options.duration);
        writeln!(out, "Running {time} test @ {}", options.url)?;
        writeln!(out, "  {threads} threads and {connections} connections")?;
    }
    interrupt::watch()?;
    let running = plan.start()?;
    show_progress(&running, options.duration)?;
    let elapsed = running.started.elapsed();
    let report = Report {
        tally: running.stop()?,
        elapsed,
    };
    if options.json {
        writeln!(out, "{:#}", report.json())?;
    } else {
        report.write_text(&mut out, options.latency)?;
    }
    ensure!(report.tally.answers() > 0, "no request was answered");
    Ok(())
}

/// Returns when the time is up or on Ctrl-C. The bar is drawn only on a terminal.
fn show_progress(running: &Running, duration: Duration) -> Result<()> {
    let style = ProgressStyle::with_template("  {bar:40} {percent:>3}%  {msg}")?;
    let bar = ProgressBar::new(duration.as_millis() as u64).with_style(style);
    while let Some(left) = duration.checked_sub(running.started.elapsed()) {
        if interrupt::sleep(left.min(Duration::from_millis(100))).is_err() {
            break;
        }
        let (finished, elapsed) = (running.finished(), running.started.elapsed());
        let rate = finished as f64 / elapsed.as_secs_f64();
        bar.set_position(elapsed.as_millis() as u64);
        bar.set_message(format!("{finished} requests, {rate:.0}/s"));
    }
    bar.finish_and_clear();
    Ok(())
}

impl Options {
    fn plan(&self) -> Result<Plan> {
        let connections = self.connections;
        let threads = self.threads.unwrap_or(connections.min(2));
        ensure!(
            threads <= connections,
            "--threads {threads} needs at least as many --connections, not {connections}"
        );
        process::require_descriptors(u64::from(connections) + 3 * u64::from(threads) + 16)
            .with_context(|| format!("cannot open {connections} connections"))?;
        let body = match &self.body_file {
            Some(path) => Some(
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            ),
            None => self.body.clone().map(String::into_bytes),
        };
        let implied = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let method = self.method.as_ref().unwrap_or(&implied);
        let secure = self.url.scheme() == Some(&http::uri::Scheme::HTTPS);
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if secure { 443 } else { 80 });
        Ok(Plan {
            address: reachable_address(host, port, self.timeout)?,
            tls: secure.then(|| tls::Connector::new(host)).transpose()?,
            request: Request::new(method, &self.url, &self.headers, body.as_deref()),
            connections,
            threads,
            rate: self.rate,
            once: false,
            timeout: self.timeout,
            warm_up: Duration::ZERO,
        })
    }
}

/// The first of the host's addresses that accepts a connection.
fn reachable_address(host: &str, port: u16, timeout: Duration) -> Result<SocketAddr> {
    let addresses = (host, port).to_socket_addrs();
    let mut failure = anyhow!("it has no address");
    for address in addresses.with_context(|| format!("cannot resolve {host}"))? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(_) => return Ok(address),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure.context(format!("cannot connect to {host} port {port}")))
}
